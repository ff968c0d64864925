//! The driver's Xid errors, from the kernel's log. Reading that needs no driver, but often needs `CAP_SYSLOG`.

use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::LazyLock;

use lanemap_model::{PciAddress, Vitals};

/// Stays open, so that each look goes on where the last one ended.
static LOG: LazyLock<Option<File>> = LazyLock::new(|| {
    let mut log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg").ok()?;
    log.seek(SeekFrom::End(0)).ok().map(|_| log)
});

pub fn add_new(vitals: &mut Vitals) {
    let Some(mut log) = LOG.as_ref() else { return };
    let mut record = [0; 8192];
    loop {
        let length = match log.read(&mut record) {
            Ok(length @ 1..) => length,
            // Records were overwritten before they were read; the next read gives the oldest that is left.
            Err(error) if error.kind() == ErrorKind::BrokenPipe => continue,
            _ => return,
        };
        if let Some((pci, code)) = parse(&String::from_utf8_lossy(&record[..length])) {
            let gpu = vitals.gpus.iter_mut().find(|gpu| gpu.pci == Some(pci) && !gpu.xids.contains(&code));
            gpu.into_iter().for_each(|gpu| gpu.xids.push(code));
        }
    }
}

fn parse(record: &str) -> Option<(PciAddress, u32)> {
    let (address, rest) = record.split_once(";NVRM: Xid (")?.1.split_once("): ")?;
    Some((address.trim_start_matches("PCI:").parse().ok()?, rest.split(',').next()?.trim().parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_xid_record_gives_the_gpu_and_the_code() {
        let record = "4,1201,88113,-;NVRM: Xid (PCI:0000:3b:00): 79, pid=311, the GPU is gone\n";
        assert_eq!(parse(record), Some(("0000:3b:00.0".parse().unwrap(), 79)));
        assert_eq!(parse("6,1202,88114,-;eth0: link up\n"), None);
    }
}
