"""Compiles kernels.cu to kernels.ptx with NVRTC, which needs no GPU. With --check, only compares them."""

import ctypes
import sys
import sysconfig
from pathlib import Path

SOURCE = Path(__file__).with_name("kernels.cu")
PTX = SOURCE.with_suffix(".ptx")
# PTX for Pascal is compiled by the driver for every later GPU.
OPTIONS = [b"--gpu-architecture=compute_60", b"--std=c++14"]


def compile_ptx() -> bytes:
    folder = Path(sysconfig.get_path("purelib"), "nvidia", "cuda_nvrtc", "lib")
    ctypes.CDLL(str(folder / "libnvrtc-builtins.so.11.8"), ctypes.RTLD_GLOBAL)
    nvrtc = ctypes.CDLL(str(folder / "libnvrtc.so.11.2"))
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), SOURCE.read_bytes(), SOURCE.name.encode(), 0, None, None)

    def text_of(kind: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{kind}Size"](program, ctypes.byref(size))
        text = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{kind}"](program, text)
        return text.value

    if nvrtc.nvrtcCompileProgram(program, len(OPTIONS), (ctypes.c_char_p * len(OPTIONS))(*OPTIONS)):
        sys.exit(text_of("ProgramLog").decode())
    return text_of("PTX")


def main() -> None:
    ptx = compile_ptx()
    if sys.argv[1:] != ["--check"]:
        PTX.write_bytes(ptx)
    elif PTX.read_bytes() != ptx:
        sys.exit(f"{PTX.name} does not match {SOURCE.name}: run `make ptx`")


if __name__ == "__main__":
    main()
