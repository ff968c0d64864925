//! Where each box goes. Depth runs left to right, and a parent is as tall as its children together, so every link of
//! a tree is a straight lane that crosses nothing.

use std::collections::BTreeMap;

use lanemap_model::graph::NodeIndex;

use crate::draw::scene::{Item, Kind, Scene};

pub const LANE: i32 = 128;
pub const GPU_ROW: i32 = 50;
const NIC_ROW: i32 = 26;
const MEMORY_ROW: i32 = 46;
/// Between boxes in neighbouring rows.
const GUTTER: i32 = 4;
const MEMORY_WIDTH: i32 = 134;
const SWITCH_WIDTH: i32 = 68;
const DEVICE_WIDTH: i32 = 212;
const FABRIC_WIDTH: i32 = 92;
const SOCKET_RIM: i32 = 7;
const SOCKET_TITLE: i32 = 22;
/// Between sockets: room for a link and its label, or just a gap.
const SOCKET_LINK: i32 = 40;
const SOCKET_GAP: i32 = 12;

#[derive(Debug, Clone, Copy, Default)]
pub struct Rect {
    pub x: i32,
    pub y: i32,
    pub width: i32,
    pub height: i32,
}

impl Rect {
    pub fn right(self) -> i32 {
        self.x + self.width
    }

    pub fn bottom(self) -> i32 {
        self.y + self.height
    }

    pub fn centre(self) -> i32 {
        self.x + self.width / 2
    }

    pub fn middle(self) -> i32 {
        self.y + self.height / 2
    }
}

pub struct Placed<'a> {
    pub item: &'a Item,
    pub rect: Rect,
    /// The right edge of its parent.
    pub lane_start: i32,
}

#[derive(Default)]
pub struct Layout<'a> {
    /// Parents before their children, and from the top down.
    pub boxes: Vec<Placed<'a>>,
    /// As [`Scene::sockets`].
    pub sockets: Vec<Rect>,
    /// Each root's place in `sockets`.
    pub socket_of: BTreeMap<NodeIndex, usize>,
    pub height: i32,
    rects: BTreeMap<NodeIndex, Rect>,
    device_column: i32,
}

impl<'a> Layout<'a> {
    pub fn new(scene: &'a Scene) -> Self {
        let levels = scene.sockets.iter().flat_map(|socket| &socket.roots).map(switch_levels).max().unwrap_or(0);
        let device_column = SOCKET_RIM + MEMORY_WIDTH + SOCKET_RIM + levels * (LANE + SWITCH_WIDTH) + LANE;
        let mut layout = Self { device_column, ..Self::default() };
        for (place, socket) in scene.sockets.iter().enumerate() {
            let is_own = |end| socket.roots.iter().any(|root| root.vertex == end);
            let is_linked =
                scene.interconnects.iter().any(|span| is_own(span.to) && layout.socket_of.contains_key(&span.from));
            let top = layout.height + [0, if is_linked { SOCKET_LINK } else { SOCKET_GAP }][place.min(1)];
            let mut y = top + if socket.name.is_some() { SOCKET_TITLE } else { SOCKET_RIM - GUTTER / 2 };
            for root in &socket.roots {
                layout.socket_of.insert(root.vertex, place);
                y += layout.place(root, SOCKET_RIM, y, 0);
            }
            layout.height = y + SOCKET_RIM - GUTTER / 2;
            layout.sockets.push(Rect {
                x: 0,
                y: top,
                width: MEMORY_WIDTH + 2 * SOCKET_RIM,
                height: layout.height - top,
            });
        }
        layout
    }

    /// Returns the height taken.
    fn place(&mut self, item: &'a Item, column: i32, y: i32, lane_start: i32) -> i32 {
        let (x, width) = match item.kind {
            Kind::Memory => (column, MEMORY_WIDTH),
            Kind::Switch | Kind::Fabric => (column, SWITCH_WIDTH),
            Kind::Gpu | Kind::Nic => (self.device_column, DEVICE_WIDTH),
        };
        let height = height_of(item);
        let rect = Rect { x, y: y + GUTTER / 2, width, height: height - GUTTER };
        self.add(Placed { item, rect, lane_start });
        let next_column = rect.right() + LANE + if item.kind == Kind::Memory { SOCKET_RIM } else { 0 };
        let mut y = y + (height - item.children.iter().map(height_of).sum::<i32>()) / 2;
        for child in &item.children {
            y += self.place(child, next_column, y, rect.right());
        }
        height
    }

    /// Beside all the GPUs, beyond whatever else is to their right.
    pub fn place_fabric(&mut self, item: &'a Item, clearance: i32) {
        let gpus = || self.gpus().map(|placed| placed.rect);
        let (top, bottom) = (gpus().map(|rect| rect.y).min().unwrap_or(0), gpus().map(Rect::bottom).max().unwrap_or(0));
        let rect = Rect { x: self.device_edge() + clearance + LANE, y: top, width: FABRIC_WIDTH, height: bottom - top };
        self.add(Placed { item, rect, lane_start: 0 });
    }

    fn add(&mut self, placed: Placed<'a>) {
        self.rects.insert(placed.item.vertex, placed.rect);
        self.boxes.push(placed);
    }

    pub fn rect(&self, vertex: NodeIndex) -> Rect {
        self.rects.get(&vertex).copied().unwrap_or_default()
    }

    /// From the top down.
    pub fn gpus(&self) -> impl Iterator<Item = &Placed<'a>> {
        self.boxes.iter().filter(|placed| placed.item.kind == Kind::Gpu)
    }

    pub fn device_edge(&self) -> i32 {
        self.device_column + DEVICE_WIDTH
    }
}

fn switch_levels(item: &Item) -> i32 {
    i32::from(item.kind == Kind::Switch) + item.children.iter().map(switch_levels).max().unwrap_or(0)
}

fn height_of(item: &Item) -> i32 {
    let own = match item.kind {
        Kind::Memory => MEMORY_ROW,
        Kind::Gpu => GPU_ROW,
        Kind::Switch | Kind::Nic | Kind::Fabric => NIC_ROW,
    };
    own.max(item.children.iter().map(height_of).sum())
}
