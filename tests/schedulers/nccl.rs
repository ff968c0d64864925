//! `export nccl` on machines whose topology is hidden, against the files that their vendors wrote.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use lanemap_testkit::{Sandbox, sample};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use regex::{Captures, Regex};
use roxmltree::{Document, Node};

/// By the addresses of the GPUs behind a switch: its NUMA node, gigatransfers and width.
type Groups = BTreeMap<BTreeSet<String>, (String, f64, String)>;

fn of_class<'a, 'b>(above: Node<'a, 'b>, class: &str) -> impl Iterator<Item = Node<'a, 'b>> {
    above.descendants().filter(move |node| node.attribute("class").is_some_and(|it| it.starts_with(class)))
}

fn groups(xml: &str) -> Groups {
    let document = Document::parse(xml).expect("XML");
    let text = |node: Node, name| node.attribute(name).unwrap_or_default().to_owned();
    let group = |switch: Node| {
        let gpus = of_class(switch, "0x03").map(|gpu| text(gpu, "busid")).collect();
        let numa = switch.ancestors().map(|node| text(node, "numaid")).collect();
        let speed = text(switch, "link_speed").split(' ').next().and_then(|it| it.parse().ok()).expect("a speed");
        (gpus, (numa, speed, text(switch, "link_width")))
    };
    of_class(document.root(), "0x0604").map(group).collect()
}

/// Holds the file to what NCCL's own parser takes, which is less than XML.
fn export(sandbox: &Sandbox, arguments: &str) -> String {
    let file = sandbox.run(&format!("export nccl {arguments}")).exits(0).stdout;
    let tag = r#"<!-- [^>]* -->|</(system|cpu|pci)>|<(system|cpu|pci)( [a-z_]+="[^"]{1,254}"){1,16}/?>"#;
    let rest = Regex::new(tag).expect("a pattern").replace_all(&file, "");
    assert_eq!(rest.trim_matches([' ', '\n']), "", "{file}");
    assert!(file.matches("<pci ").count() + file.matches("<cpu ").count() < 256);
    assert!(file.split("busid=").skip(1).map(|rest| rest.split(' ').next()).all_unique(), "{file}");
    file
}

fn with_gpus_shuffled(xml: &str, seed: u64) -> String {
    let gpu = Regex::new(r#"busid="[^"]+" class="0x03"#).expect("a pattern");
    let mut openings = gpu.find_iter(xml).map(|found| found.as_str()).collect_vec();
    openings.shuffle(&mut rand_pcg::Pcg64Mcg::seed_from_u64(seed));
    gpu.replace_all(xml, |_: &Captures| openings.pop().expect("one for each")).into_owned()
}

#[test]
fn hidden_switches_and_numa_nodes_come_out_as_the_vendors_wrote_them() {
    let Some(folder) = sample("nccl") else { return };
    let sandbox = Sandbox::default();
    for name in ["aws-p4d.xml", "azure-ndv4.xml"] {
        let vendors = std::fs::read_to_string(folder.join(name)).unwrap();
        let shuffles = (1..=3).map(|seed| with_gpus_shuffled(&vendors, seed)).collect_vec();
        assert!(shuffles.iter().all(|shuffled| groups(shuffled) != groups(&vendors)));
        for (seed, xml) in [&vendors].into_iter().chain(&shuffles).enumerate() {
            sandbox.write("machine.xml", xml);
            let file = export(&sandbox, &format!("--simulate machine.xml --hide-topology --noise 0.05 --seed {seed}"));
            assert_eq!(groups(&file), groups(xml), "{name}, shuffle {seed}");
            assert_eq!(groups(xml).len(), 4);
        }
    }
}

#[test]
fn nics_are_written_only_where_their_place_is_declared() {
    let sandbox = Sandbox::default();
    let [declared, hidden] = ["", "--hide-topology"].map(|more| export(&sandbox, &format!("--simulate pcie-8 {more}")));
    assert_eq!(groups(&hidden), groups(&declared));
    let nics_by_switch = |xml: &str| {
        let document = Document::parse(xml).unwrap();
        of_class(document.root(), "0x0604").map(|switch| of_class(switch, "0x02").count()).collect_vec()
    };
    assert_eq!(nics_by_switch(&declared), [1; 4]);
    assert!(!hidden.contains(r#"class="0x02"#), "{hidden}");
}

#[test]
fn a_large_machine_sheds_its_nics_to_fit_the_parser_or_is_refused() {
    let sandbox = Sandbox::default();
    let describe = |gpus: u32| {
        let pci = |bus: u32, device, class| format!(r#"<pci busid="0000:{bus:02x}:0{device}.0" class="{class}""#);
        let switch = |bus| {
            format!("{}>{}/>{}/></pci>", pci(bus, 0, "0x060400"), pci(bus, 1, "0x030200"), pci(bus, 2, "0x020000"))
        };
        let switches: String = (0..gpus).map(switch).collect();
        sandbox.write("large.xml", format!(r#"<system version="1"><cpu numaid="0">{switches}</cpu></system>"#));
    };
    describe(90);
    let file = export(&sandbox, "--from large.xml");
    assert_eq!([r#"class="0x03"#, r#"class="0x02"#].map(|class| file.matches(class).count()), [90, 0]);
    describe(128);
    sandbox.run("export nccl --from large.xml").exits(1).says("256 elements");
}
