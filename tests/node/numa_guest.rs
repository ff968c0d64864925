//! Host buffers land on the NUMA node that was asked for, as a real kernel with two nodes counts them.

use std::os::unix::fs::PermissionsExt;

use lanemap_testkit::{Run, Sandbox, binary, skip, tool};

const BUFFER_MIB: u64 = 32;

/// The process runs on node 0's CPU only, so no page reaches node 1 by being touched there.
const INIT: &str = r#"#!/bin/busybox sh
/bin/busybox --install -s /bin
mkdir /proc /sys /tmp
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t devtmpfs dev /dev
taken() { awk '/numa_hit/ { print $2 }' /sys/devices/system/node/node$1/numastat; }
echo
for route in numa0-numa0 numa1-numa1 numa0-numa1; do
    before=$(taken 1)
    taskset 1 /lanemap bench --do $route:${BUFFER_MIB}MiB --samples 1 > /tmp/out 2>&1
    echo "RESULT $route $(( ($(taken 1) - before) / 256 )) $(grep -c verified /tmp/out)"
    cat /tmp/out
done
/lanemap map
poweroff -f
"#;

#[test]
fn host_buffers_land_on_the_node_asked_for() {
    let kernels = tool("kernel/boot").and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let kernel = kernels.map(|entry| entry.path()).find(|path| path.to_string_lossy().contains("vmlinuz"));
    let Some(kernel) = kernel.or_else(|| skip("there is no guest kernel")) else { return };

    let sandbox = Sandbox::default();
    std::fs::create_dir(sandbox.path("root")).unwrap();
    let init = sandbox.write("root/init", INIT);
    std::fs::set_permissions(init, std::fs::Permissions::from_mode(0o755)).unwrap();
    let pack = r#"strip -o root/lanemap "$0" && cp --parents -L -t root /bin/busybox $(ldd "$0" | grep -o '/[^ ]*') &&
        cd root && find . | cpio --quiet -o -H newc > ../initrd"#;
    Run::of(sandbox.program("sh").args(["-c", pack]).arg(binary())).exits(0);

    let machine = "300 qemu-system-x86_64 -nographic -no-reboot -nic none -cpu max -smp 2,sockets=2 -m 1536 -initrd initrd \
        -object memory-backend-ram,id=a,size=768M -numa node,nodeid=0,cpus=0,memdev=a \
        -object memory-backend-ram,id=b,size=768M -numa node,nodeid=1,cpus=1,memdev=b";
    // Without huge pages, the kernel counts every page that it hands out.
    let options = format!("console=ttyS0 quiet panic=-1 transparent_hugepage=never BUFFER_MIB={BUFFER_MIB}");
    let mut guest = sandbox.program("timeout");
    let run =
        Run::of(guest.args(machine.split_whitespace()).args(["-append", &options, "-kernel"]).arg(kernel)).exits(0);

    for (route, buffers_on_node_1) in [("numa0-numa0", 0), ("numa1-numa1", 2), ("numa0-numa1", 1)] {
        let result = run.stdout.lines().find_map(|line| line.strip_prefix(&format!("RESULT {route} ")));
        let (mib, verified) =
            result.and_then(|result| result.trim().split_once(' ')).unwrap_or_else(|| panic!("{}", run.stdout));
        let mib: u64 = mib.parse().unwrap();
        assert!(mib.abs_diff(buffers_on_node_1 * BUFFER_MIB) <= 2 && verified == "1", "{route}:\n{}", run.stdout);
    }
    run.says("2 NUMA nodes").says("The data behind every rate was verified");
}
