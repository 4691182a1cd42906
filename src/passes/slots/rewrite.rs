//! Turns the description of the values into instructions and block parameters.

use super::pieces::Pieces;
use super::survey::{Kind, Survey};
use super::values::{Memory, Node, Point, Source, Values};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::edit::{self, Slice};
use crate::ir::{self, Access, Widening};
use alloc::vec::Vec;
use cranelift_codegen::cursor::FuncCursor;
use cranelift_codegen::ir::{Inst, InstBuilder, MemFlagsData, Type, Value};
use smallvec::SmallVec;

pub(super) fn apply(cx: &mut Context, survey: &Survey, pieces: &Pieces, values: &Values) {
    let mut emitter = Emitter {
        survey,
        values,
        pointer: cx.isa().pointer_type(),
        emitted: vec![None; values.nodes.len()],
        followers: FxHashMap::default(),
    };
    let mut placeholders = Vec::new();
    for (_, node) in values.live() {
        if let Node::Load {
            from: Memory::At(_),
            site: Point::Before(site),
            ..
        } = *node
            && survey.sites[site as usize].may_repeat
        {
            cx.note_new_loads();
        }
        if let Node::Join { site, .. } | Node::Load { site, .. } = *node
            && let Point::After(site) = site
        {
            emitter.followers.entry(site).or_insert_with(|| {
                let next = cx.func().layout.next_inst(survey.sites[site as usize].inst);
                let placeholder = cx
                    .insert(next.expect("no terminator writes a private slot"), |at| {
                        at.ins().nop()
                    });
                placeholders.push(placeholder);
                placeholder
            });
        }
    }
    let phis = || {
        let nodes = values
            .live
            .iter()
            .map(|&index| (index, &values.nodes[index as usize].0));
        nodes.filter_map(|(index, node)| match node {
            Node::Phi { block, ty, args } => Some((index, *block, *ty, args)),
            _ => None,
        })
    };
    for (index, block, ty, _) in phis() {
        emitter.emitted[index as usize] = Some(cx.push_param(block, ty));
    }
    // All loads of one copy come ahead of its stores, as `memmove` needs.
    let mut stack = Vec::new();
    for &index in values.live.iter().rev() {
        emitter.emit(cx, index, &mut stack);
    }
    for (_, block, ty, args) in phis() {
        for (position, &arg) in args.iter().enumerate() {
            let edge = cx.graph().all_preds(block)[position];
            let value = emitter.value(cx, arg, ty, ir::terminator(cx.func(), edge.from));
            cx.push_arg(edge, value);
        }
    }
    emitter.emit_writes(cx);
    placeholders
        .into_iter()
        .for_each(|inst| cx.remove_inst(inst));

    let mut results = vec![None; survey.sites.len()];
    for &(index, source) in &values.loads {
        let Kind::Load { access, .. } = survey.sites[index as usize].kind else {
            unreachable!("only loads have results")
        };
        let bytes = emitter.value(cx, source, access.ty, access.inst);
        results[index as usize] = Some(match access.widening {
            Widening::None => bytes,
            _ => cx.insert(access.inst, |at| edit::widen(at, &access, bytes, 0)),
        });
    }
    for (site, result) in survey.sites.iter().zip(results) {
        match (site.kind, result) {
            (Kind::Opaque(..), _) => {}
            (_, Some(value)) => cx.replace_inst(site.inst, &[value]),
            _ if !pieces.any_promoted(site.read) && !pieces.any_promoted(site.written) => {}
            (Kind::Call(call, _), _) => edit::remove_memory_call(cx, site.inst, &call),
            _ => cx.remove_inst(site.inst),
        }
    }
    survey
        .copies_out
        .iter()
        .for_each(|&store| store_uncast(cx, store));
}

/// A float that was copied out of its slot as an integer need not pass through such a register.
fn store_uncast(cx: &mut Context, inst: Inst) {
    let func = cx.func();
    let Some(store) = Access::of(func, inst).filter(|it| it.widening == Widening::None) else {
        return;
    };
    let cast = ir::defining_inst(func, store.value).and_then(|it| ir::scalar_bitcast(func, it));
    if let Some(uncast) = cast.filter(|_| store.pointer != store.value) {
        cx.map_operands(inst, |operand| {
            if operand == store.value {
                uncast
            } else {
                operand
            }
        });
    }
}

struct Emitter<'a> {
    survey: &'a Survey,
    values: &'a Values,
    pointer: Type,
    emitted: Vec<Option<Value>>,
    /// For each site that is followed by reloads, a placeholder that they go ahead of.
    followers: FxHashMap<u32, Inst>,
}

impl Emitter<'_> {
    /// The value of `source`, whose node has been emitted. A zero is put ahead of `user`.
    fn value(&self, cx: &mut Context, source: Source, ty: Type, user: Inst) -> Value {
        (self.existing(source)).unwrap_or_else(|| cx.insert(user, |at| edit::zero(at, ty)))
    }

    fn existing(&self, source: Source) -> Option<Value> {
        match source {
            Source::Zero => None,
            Source::Value(value) => Some(value),
            Source::Node(index) => Some(self.emitted[index as usize].expect("it has been emitted")),
        }
    }

    /// Emits the node `root`, after those that it is made of.
    fn emit(&mut self, cx: &mut Context, root: u32, stack: &mut Vec<u32>) {
        stack.push(root);
        while let Some(&index) = stack.last() {
            let (node, depth) = (&self.values.nodes[index as usize].0, stack.len());
            if self.emitted[index as usize].is_some() {
                stack.pop();
                continue;
            } else if let Node::Join { parts, .. } = node {
                stack.extend(parts.iter().filter_map(|part| match part.source {
                    Source::Node(inner) if self.emitted[inner as usize].is_none() => Some(inner),
                    _ => None,
                }));
            }
            if stack.len() == depth {
                self.emitted[index as usize] = Some(self.build(cx, node));
            }
        }
    }

    fn build(&self, cx: &mut Context, node: &Node) -> Value {
        let (Node::Join { site, .. } | Node::Load { site, .. } | Node::Fill { site, .. }) = *node
        else {
            unreachable!("parameters come first, and no other node is live")
        };
        let before = match site {
            Point::Before(site) => self.survey.sites[site as usize].inst,
            Point::After(site) => self.followers[&site],
        };
        match *node {
            Node::Join {
                ty,
                size,
                ref parts,
                ..
            } => {
                let slices: SmallVec<[Slice; 4]> = (parts.iter())
                    .filter_map(|part| {
                        Some(Slice {
                            value: self.existing(part.source)?,
                            skip: part.skip,
                            size: part.size,
                            at: part.at,
                        })
                    })
                    .collect();
                cx.insert(before, |at| edit::assemble(at, ty, size, &slices))
            }
            Node::Load {
                ty, from, offset, ..
            } => cx.insert(before, |at| {
                let (flags, pointer, offset) = self.address(at, from, offset);
                at.ins().load(ty, flags, pointer, offset)
            }),
            Node::Fill { ty, byte, .. } => cx.insert(before, |at| edit::repeat_byte(at, byte, ty)),
            _ => unreachable!("it has a site"),
        }
    }

    fn address(
        &self,
        at: &mut FuncCursor,
        memory: Memory,
        offset: u32,
    ) -> (MemFlagsData, Value, i32) {
        let flags = ir::copy_flags();
        match memory {
            Memory::At(pointer) => (flags, pointer, offset as i32),
            Memory::Slot(slot) => {
                let usage = &self.survey.slots[slot];
                let region = usage.region.flatten().filter(|_| !usage.mixes_regions);
                let pointer = at.ins().stack_addr(self.pointer, slot, 0);
                (flags.with_alias_region(region), pointer, offset as i32)
            }
        }
    }

    fn emit_writes(&self, cx: &mut Context) {
        let mut landings = FxHashMap::default();
        for write in &self.values.writes {
            let site = &self.survey.sites[write.site as usize];
            let before = match site.kind {
                Kind::Opaque(_, Some(edge)) if !cx.ends_in_jump(edge.from) => {
                    let landing = *landings.entry(edge).or_insert_with(|| cx.split_edge(edge));
                    ir::terminator(cx.func(), landing)
                }
                _ => site.inst,
            };
            let value = self.value(cx, write.value, write.ty, before);
            cx.insert(before, |at| {
                let (flags, pointer, offset) = self.address(at, write.to, write.offset);
                at.ins().store(flags, value, pointer, offset)
            });
        }
    }
}
