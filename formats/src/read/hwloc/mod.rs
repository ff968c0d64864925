//! hwloc's XML, in formats 1, 2 and 3.

mod devices;
mod matrices;
mod processors;

use lanemap_model::Machine;
use roxmltree::Node;

use super::ReadError;
use super::xml::{self, Element};

/// The machine that an export describes, with its GPUs in PCI order.
pub fn machine(xml: &str) -> Result<Machine, ReadError> {
    let document = xml::parse(xml)?;
    let topology = document.root_element();
    if let Some(version) = topology.optional::<f32>("version")?.filter(|version| *version >= 4.0) {
        return Err(topology.error(format!("hwloc format {version} is newer than the formats 1 to 3 that are known")));
    }
    let root = topology.children().find(|node| node.has_tag_name("object"));
    let root = root.ok_or_else(|| topology.error("this hwloc topology holds no machine"))?;
    if let Some(second) = objects(root, &["Machine"]).nth(1) {
        return Err(second.error("this file describes several machines; export each by itself"));
    }
    if let Some(stray) = topology.descendants().find(|node| node.has_tag_name("object") && kind(*node).is_empty()) {
        return Err(stray.error("this object lacks its `type`"));
    }

    let mut machine = Machine::default();
    let memory = processors::read(root, &mut machine)?;
    let objects = devices::read(root, &memory, &mut machine)?;
    memory.mark_gpu_memory(topology, &mut machine);
    matrices::read(topology, &memory, &objects, &mut machine)?;
    Ok(machine)
}

fn kind<'a>(object: Node<'a, '_>) -> &'a str {
    object.attribute("type").unwrap_or_default()
}

/// `top` and the objects below it that are of one of `kinds`, in hwloc's logical order.
fn objects<'a, 'input>(top: Node<'a, 'input>, kinds: &'static [&str]) -> impl Iterator<Item = Node<'a, 'input>> {
    top.descendants().filter(move |node| node.has_tag_name("object") && kinds.contains(&kind(*node)))
}

/// The first value under this name that is not empty, on the object or on one below it.
fn info<'a>(object: Node<'a, '_>, name: &str) -> Option<&'a str> {
    let named = object.descendants().filter(|node| node.has_tag_name("info") && node.attribute("name") == Some(name));
    named.filter_map(|node| node.attribute("value")).find(|value| !value.trim().is_empty())
}
