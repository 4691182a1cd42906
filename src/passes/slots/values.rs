//! Describes the value of each read in terms of what was written, without editing anything.
//!
//! The description starts from the reads that are needed, and follows them back through copies and
//! joins. So a copy between promoted pieces costs nothing, and what nobody reads never exists.

use super::pieces::Pieces;
use super::reaching::{Definition, Reaching};
use super::survey::{Kind, Site, Span, Survey};
use crate::cfg::Graph;
use crate::edit::plain_type;
use crate::ir::MemoryCall;
use alloc::vec::Vec;
use cranelift_codegen::ir::types::I8X16;
use cranelift_codegen::ir::{Block, Function, StackSlot, Type, Value};
use smallvec::SmallVec;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// Bytes that were never written.
    Zero,
    Value(Value),
    Node(u32),
}

/// `size` bytes of a source, from `skip` on, which go to offset `at` of a result.
#[derive(Clone, Copy)]
pub(super) struct Part {
    pub source: Source,
    pub skip: u32,
    pub size: u32,
    pub at: u32,
}

pub(super) type Parts = SmallVec<[Part; 2]>;

#[derive(Clone, Copy)]
pub(super) enum Memory {
    At(Value),
    Slot(StackSlot),
}

/// Where a node is computed, by the index of a site.
#[derive(Clone, Copy)]
pub(super) enum Point {
    Before(u32),
    After(u32),
}

pub(super) enum Node {
    /// A definition that nothing has asked for.
    Unused,
    Same(Source),
    Phi {
        block: Block,
        ty: Type,
        args: SmallVec<[Source; 2]>,
    },
    /// A value of which `size` bytes matter. Those that no part gives are zero.
    Join {
        site: Point,
        ty: Type,
        size: u32,
        parts: Parts,
    },
    Load {
        site: Point,
        ty: Type,
        from: Memory,
        offset: u32,
    },
    /// The byte of a `memset`, repeated.
    Fill {
        site: Point,
        ty: Type,
        byte: Value,
    },
}

/// A store that stands for a part of a copy, or spills a piece.
pub(super) struct Write {
    pub site: u32,
    pub to: Memory,
    pub offset: u32,
    pub ty: Type,
    pub value: Source,
    /// The piece that it is charged to.
    pub piece: u32,
}

/// What is read to find the values.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub func: &'a Function,
    pub graph: &'a Graph,
    pub survey: &'a Survey,
    pub pieces: &'a Pieces,
    pub reaching: &'a Reaching,
    /// Whether memory may be copied through vector registers.
    pub vectors: bool,
}

#[derive(Default)]
pub(super) struct Values {
    /// First one for each definition, then the rest. Each names the piece that it is charged to.
    pub nodes: Vec<(Node, u32)>,
    /// The site of each load that is still needed, and what it yields.
    pub loads: Vec<(u32, Source)>,
    pub writes: Vec<Write>,
    /// The nodes that those need.
    pub live: Vec<u32>,
    /// The nodes in the order in which they were asked for.
    pub asked: Vec<u32>,
    /// The piece that new nodes are charged to.
    piece: u32,
}

impl Values {
    pub(super) fn find(input: Input) -> Self {
        let Input { survey, pieces, .. } = input;
        let mut this = Self::default();
        let unused = input
            .reaching
            .definitions
            .iter()
            .map(|it| (Node::Unused, it.1));
        this.nodes.extend(unused);
        let mut is_needed = vec![false; survey.sites.len()];
        for (index, site) in survey.sites.iter().enumerate().rev() {
            let promoted = |span: Option<Span>| {
                pieces
                    .overlapping(span?)
                    .find(|&it| pieces.all[it].is_promoted)
            };
            if let Kind::Store { source, .. } = site.kind {
                if let Some(load) = source.filter(|_| promoted(site.written).is_none()) {
                    is_needed[load as usize] = true;
                }
                continue;
            }
            let Some(piece) = promoted(site.read).or_else(|| promoted(site.written)) else {
                continue;
            };
            this.piece = piece as u32;
            match (site.kind, site.read) {
                (Kind::Load { access, is_used }, Some(span)) if is_used || is_needed[index] => {
                    let mut parts = Parts::new();
                    this.read(input, index as u32, span, 0, &mut parts);
                    let value = this.join(index as u32, access.ty, access.size(), parts);
                    this.loads.push((index as u32, value));
                }
                (Kind::Call(call, size), _) => this.write_rest(input, index as u32, call, size),
                (Kind::Opaque(..), Some(span)) => this.spill(input, index as u32, span),
                _ => {}
            }
        }
        let mut done = 0;
        while let Some(&node) = this.asked.get(done) {
            if (node as usize) < input.reaching.definitions.len() {
                this.nodes[node as usize].0 = this.define(input, node);
            }
            done += 1;
        }
        this.simplify(input.func);
        this.find_live();
        this
    }

    /// What `piece` holds at `position`.
    fn held(&mut self, input: Input, piece: usize, position: u32) -> Source {
        let Some(node) = input.reaching.at(piece, position) else {
            return Source::Zero;
        };
        if let unused @ Node::Unused = &mut self.nodes[node as usize].0 {
            // This stands in until its turn comes.
            *unused = Node::Same(Source::Zero);
            self.asked.push(node);
        }
        Source::Node(node)
    }

    fn add(&mut self, node: Node) -> Source {
        self.asked.push(self.nodes.len() as u32);
        self.nodes.push((node, self.piece));
        Source::Node(self.nodes.len() as u32 - 1)
    }

    fn join(&mut self, site: u32, ty: Type, size: u32, parts: Parts) -> Source {
        self.add(Node::Join {
            site: Point::Before(site),
            ty,
            size,
            parts,
        })
    }

    /// Adds the parts for `span` as the site `index` finds it, to go to offset `at`. What is not
    /// promoted is loaded.
    fn read(&mut self, input: Input, index: u32, span: Span, at: u32, parts: &mut Parts) {
        let (site, pieces) = (&input.survey.sites[index as usize], input.pieces);
        let mut next = span.start;
        let promoted = pieces
            .overlapping(span)
            .filter(|&it| pieces.all[it].is_promoted);
        for piece in promoted.map(Some).chain([None]) {
            let start = piece.map_or(span.end, |it| pieces.all[it].start.max(span.start));
            if next < start {
                let room = input.func.sized_stack_slots[span.slot].size;
                let bytes = Bytes::new(Memory::Slot(span.slot), next, start - next, room);
                self.load(
                    input,
                    Point::Before(index),
                    bytes,
                    None,
                    at + next - span.start,
                    parts,
                );
            }
            let Some(piece) = piece else { break };
            next = pieces.all[piece].end.min(span.end);
            parts.push(Part {
                source: self.held(input, piece, site.position),
                skip: start - pieces.all[piece].start,
                size: next - start,
                at: at + start - span.start,
            });
        }
    }

    /// Adds the parts for loading `bytes`, as type `ty` if that has their size.
    fn load(
        &mut self,
        input: Input,
        site: Point,
        mut bytes: Bytes,
        ty: Option<Type>,
        mut at: u32,
        parts: &mut Parts,
    ) {
        while bytes.size > 0 {
            let exact = ty.filter(|ty| ty.bytes() == bytes.size);
            // An odd number of bytes is read with its neighbours, where it has any.
            let width = match bytes.size.next_power_of_two() {
                width @ ..=8 if width <= bytes.room => width,
                _ => exact
                    .unwrap_or(plain_type(bytes.size, input.vectors))
                    .bytes(),
            };
            let (offset, size) = (bytes.offset.min(bytes.room - width), bytes.size.min(width));
            let source = self.add(Node::Load {
                site,
                ty: exact.unwrap_or(plain_type(width, input.vectors)),
                from: bytes.memory,
                offset,
            });
            parts.push(Part {
                source,
                skip: bytes.offset - offset,
                size,
                at,
            });
            (bytes.offset, bytes.size, at) = (bytes.offset + size, bytes.size - size, at + size);
        }
    }

    /// Adds the parts for the `size` bytes that the site `index` writes, from `skip` on.
    fn written(
        &mut self,
        input: Input,
        index: u32,
        (skip, size): (u32, u32),
        ty: Type,
        at: u32,
        parts: &mut Parts,
    ) {
        let site = &input.survey.sites[index as usize];
        let within = |span: Span| Span {
            start: span.start + skip,
            end: span.start + skip + size,
            ..span
        };
        let (source, skip) = match (site.kind, site.read) {
            (Kind::Store { access, source }, _) => {
                let load = source.map(|load| (load, input.survey.sites[load as usize].read));
                match load {
                    Some((load, read @ Some(span))) if input.pieces.any_promoted(read) => {
                        return self.read(input, load, within(span), at, parts);
                    }
                    _ => (Source::Value(access.value), skip),
                }
            }
            (Kind::Call(call, _), _) if call.fills => {
                let (site, byte) = (Point::Before(index), call.source);
                (self.add(Node::Fill { site, ty, byte }), 0)
            }
            (Kind::Call(..), Some(span)) if input.pieces.any_promoted(Some(within(span))) => {
                return self.read(input, index, within(span), at, parts);
            }
            (Kind::Call(call, room), _) => {
                let bytes = Bytes::new(Memory::At(call.source), skip, size, room);
                return self.load(input, Point::Before(index), bytes, Some(ty), at, parts);
            }
            (Kind::Load { .. } | Kind::Opaque(..), _) => unreachable!("it writes no value"),
        };
        parts.push(Part {
            source,
            skip,
            size,
            at,
        });
    }

    fn define(&mut self, input: Input, node: u32) -> Node {
        let (definition, index) = input.reaching.definitions[node as usize];
        let piece = input.pieces.all[index as usize];
        self.piece = index;
        let site = match definition {
            Definition::Write(site) => site,
            Definition::Join(block) => {
                let ends = input
                    .graph
                    .preds(block)
                    .map(|it| input.survey.extents[it.from].end);
                let args = ends
                    .map(|end| self.held(input, index as usize, end))
                    .collect();
                let ty = piece.ty;
                return Node::Phi { block, ty, args };
            }
        };
        let Site {
            kind,
            position,
            written,
            ..
        } = input.survey.sites[site as usize];
        let (span, mut parts) = (written.expect("it is a write"), Parts::new());
        let mut point = Point::Before(site);
        if let Kind::Opaque(..) = kind {
            point = Point::After(site);
            let room = input.func.sized_stack_slots[piece.slot].size;
            let bytes = Bytes::new(Memory::Slot(piece.slot), piece.start, piece.size(), room);
            self.load(input, point, bytes, Some(piece.ty), 0, &mut parts);
        } else {
            let (start, end) = (span.start.max(piece.start), span.end.min(piece.end));
            let keep = |this: &mut Self, parts: &mut Parts, from: u32, to: u32| {
                if from < to {
                    parts.push(Part {
                        source: this.held(input, index as usize, position),
                        skip: from - piece.start,
                        size: to - from,
                        at: from - piece.start,
                    });
                }
            };
            keep(self, &mut parts, piece.start, start);
            let bytes = (start - span.start, end - start);
            self.written(
                input,
                site,
                bytes,
                piece.ty,
                start - piece.start,
                &mut parts,
            );
            keep(self, &mut parts, end, piece.end);
        }
        Node::Join {
            site: point,
            ty: piece.ty,
            size: piece.size(),
            parts,
        }
    }

    /// Stores what a copy or fill writes to bytes that are not promoted.
    fn write_rest(&mut self, input: Input, index: u32, call: MemoryCall, size: u32) {
        let site = &input.survey.sites[index as usize];
        // The promoted pieces of one side, with their bounds in the bytes of the call.
        let promoted = |span: Option<Span>| -> SmallVec<[(u32, u32, Type); 8]> {
            let Some(span) = span else {
                return SmallVec::new();
            };
            let pieces = input.pieces.all[input.pieces.overlapping(span)].iter();
            let bound = |offset: u32| offset.clamp(span.start, span.end) - span.start;
            let promoted = pieces.filter(|piece| piece.is_promoted);
            promoted
                .map(|it| (bound(it.start), bound(it.end), it.ty))
                .collect()
        };
        let (sources, targets) = (promoted(site.read), promoted(site.written));
        let mut offset = 0;
        for (limit, resume, _) in targets.into_iter().chain([(size, size, I8X16)]) {
            while offset < limit {
                let ahead = &sources[sources.partition_point(|it| it.1 <= offset)..];
                let ty = store_type(ahead, offset, limit, input.vectors);
                let mut parts = Parts::new();
                self.written(input, index, (offset, ty.bytes()), ty, 0, &mut parts);
                self.write(index, Memory::At(call.destination), offset, ty, parts);
                offset += ty.bytes();
            }
            offset = resume;
        }
    }

    /// Stores each promoted piece of `span` whose memory may be out of date.
    fn spill(&mut self, input: Input, index: u32, span: Span) {
        let position = input.survey.sites[index as usize].position;
        for at in input.pieces.overlapping(span) {
            let piece = input.pieces.all[at];
            let is_reload = |node: u32| match input.reaching.definitions[node as usize].0 {
                Definition::Write(site) => {
                    matches!(input.survey.sites[site as usize].kind, Kind::Opaque(..))
                }
                Definition::Join(_) => false,
            };
            if !piece.is_promoted || input.reaching.at(at, position).is_none_or(is_reload) {
                continue;
            }
            self.piece = at as u32;
            let (source, mut skip) = (self.held(input, at, position), 0);
            while skip < piece.size() {
                let ty = match piece.size() - skip {
                    size if size == piece.ty.bytes() => piece.ty,
                    size => plain_type(size, false),
                };
                let size = ty.bytes();
                let parts = Parts::from_elem(
                    Part {
                        source,
                        skip,
                        size,
                        at: 0,
                    },
                    1,
                );
                self.write(
                    index,
                    Memory::Slot(piece.slot),
                    piece.start + skip,
                    ty,
                    parts,
                );
                skip += size;
            }
        }
    }

    fn write(&mut self, site: u32, to: Memory, offset: u32, ty: Type, parts: Parts) {
        let (value, piece) = (self.join(site, ty, ty.bytes(), parts), self.piece);
        self.writes.push(Write {
            site,
            to,
            offset,
            ty,
            value,
            piece,
        });
    }
}

/// `size` bytes at `offset` into the first `room` bytes of `memory`, all of which may be read.
#[derive(Clone, Copy)]
struct Bytes {
    memory: Memory,
    offset: u32,
    size: u32,
    room: u32,
}

impl Bytes {
    fn new(memory: Memory, offset: u32, size: u32, room: u32) -> Self {
        debug_assert!(offset + size <= room);
        Self {
            memory,
            offset,
            size,
            room,
        }
    }
}

/// The type of the store at `offset` of a copy that goes on to `limit`, given the bounds and types
/// of the promoted pieces of its source that lie `ahead`.
fn store_type(ahead: &[(u32, u32, Type)], offset: u32, limit: u32, vectors: bool) -> Type {
    let is_large =
        |&&(start, end, ty): &&(u32, u32, Type)| end - start >= 4 && end - start == ty.bytes();
    match ahead
        .iter()
        .take(8)
        .find(|it| is_large(it) && it.0 >= offset)
    {
        Some(&(start, end, ty)) if start == offset && end <= limit => ty,
        // Small fields are packed into a word, from which later loads of any size are forwarded.
        next => {
            let limit = next
                .filter(|it| it.0 > offset)
                .map_or(limit, |it| it.0.min(limit));
            plain_type(
                limit - offset,
                vectors && ahead.first().is_none_or(|it| it.0 >= offset + 16),
            )
        }
    }
}
