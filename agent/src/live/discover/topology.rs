//! The machine as hwloc sees it.

use hwlocality::Topology;
use hwlocality::object::attributes::ObjectAttributes;
use hwlocality::object::types::ObjectType;
use hwlocality::topology::builder::{BuildFlags, TypeFilter};
use hwlocality::topology::export::xml::XMLExportFlags;
use lanemap_model::{Bytes, Machine};

/// The machine, and one socket's last-level cache. It goes through XML so that one reader serves it and saved files.
pub fn load() -> Result<(Machine, Option<Bytes>), Box<dyn std::error::Error>> {
    // Cores are numbered, and memory-less nodes shown, only in the whole machine.
    let flags = BuildFlags::INCLUDE_DISALLOWED;
    let topology = Topology::builder().with_flags(flags)?.with_io_type_filter(TypeFilter::KeepImportant)?.build()?;
    let machine = lanemap_formats::read::hwloc::machine(topology.export_xml(XMLExportFlags::empty())?.as_str())?;
    let sizes = topology.objects_with_type(ObjectType::L3Cache).filter_map(|cache| match cache.attributes()? {
        ObjectAttributes::Cache(cache) => cache.size(),
        _ => None,
    });
    let cache = sizes.map(u64::from).sum::<u64>() / machine.sockets.len().max(1) as u64;
    Ok((machine, (cache > 0).then_some(Bytes(cache))))
}
