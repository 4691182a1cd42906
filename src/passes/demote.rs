//! Demotion, the inverse of hoisting and promotion: lets memory hold what no register can.
//!
//! A loop with too many live values spills some, and then reloads them from the stack. Where the
//! program already has a place for such a value, using that place costs no more, needs no spill
//! slot, and often folds into another instruction. Two kinds of value have one:
//!
//! - An invariant that was *loaded* from memory that still holds it. The load moves to its uses.
//! - A header parameter whose last value is *stored* after the loop. Until then the place is dead,
//!   so the whole web of values that feeds the store can live there.
//!
//! ```text
//!                                           store v1, v0
//! header(v2):                               header:
//!     v3 = iadd v2, v4              =>          v2 = load v0
//!     brif v5, header(v3), exit                 v3 = iadd v2, v4
//! exit:                                         store v3, v0
//!     store v3, v0                              brif v5, header, exit
//! ```
//!
//! Repeating a load, or storing values that the program never stored, is allowed only where no other
//! thread can look: in private slots and unshared regions, and for loads also in constant memory.

use crate::alias::{Location, Object};
use crate::collections::FxHashMap;
use crate::context::Context;
use crate::cost::Pressure;
use crate::ir::{self, Access, Effects, Widening};
use crate::loops::{Body, CountedExit, Loop, LoopMemory, is_in_slot};
use crate::memssa::MemorySsa;
use crate::promises::Regions;
use crate::remark::Transform;
use alloc::rc::Rc;
use alloc::vec::Vec;
use cranelift_codegen::ir::{Inst, InstBuilder, Value};

/// No smaller loop runs out of registers.
const MIN_SIZE: usize = 16;

/// Registers to leave free for the demoted values to pass through.
const HEADROOM: i32 = 2;

pub(crate) fn run(cx: &mut Context, lp: &mut Loop) {
    let body = lp.body();
    if body.size(cx.func()) < MIN_SIZE || !has_home(cx, lp) || !body.is_acyclic(cx) {
        return;
    }
    let mut pressure = lp.pressure(cx);
    if !pressure.is_exceeded() {
        return;
    }
    let mut uses = FxHashMap::<Value, Vec<Inst>>::default();
    let mut values = Vec::new();
    for inst in body.insts(cx.func()) {
        ir::for_each_operand(cx.func(), inst, |value| {
            values.extend((!uses.contains_key(&value)).then_some(value));
            uses.entry(value).or_default().push(inst);
        });
    }
    let mut demoter = Demoter {
        body: &body,
        memory: lp.memory(cx),
        always_ends: lp.counted_exits(cx).iter().any(CountedExit::always_ends),
        uses,
        pressure: &mut pressure,
    };
    for value in values {
        demoter.reload(cx, value);
    }
    // The loop now reads the places of the invariants, so no web may live there.
    lp.refresh(cx);
    demoter.memory = lp.memory(cx);
    demoter.demote_webs(cx);
}

/// Whether any memory might serve. Reloading constants alone gains nothing beside a call.
fn has_home(cx: &mut Context, lp: &Loop) -> bool {
    cx.promises().unshared != Regions::None
        || !cx.func().sized_stack_slots.is_empty()
        || lp.barrier(cx).is_none()
}

struct Demoter<'a> {
    body: &'a Body,
    memory: Rc<LoopMemory>,
    always_ends: bool,
    /// The instructions of the loop that use each value, in reverse postorder.
    uses: FxHashMap<Value, Vec<Inst>>,
    pressure: &'a mut Pressure,
}

impl Demoter<'_> {
    /// Moves the load of the invariant `value` to its one use in the loop.
    fn reload(&mut self, cx: &mut Context, value: Value) -> Option<()> {
        let (func, body) = (cx.func(), self.body);
        let ty = func.dfg.value_type(value);
        let load = cx.access(ir::defining_inst(func, value)?)?;
        let &[user] = &*self.uses[&value] else {
            return None;
        };
        // A base or a bound is wanted early, and is usually loaded once for each of many uses.
        (!self.pressure.is_steering(value)).then_some(())?;
        // With a computed address, the pointer would take the register that the value gives up.
        let is_fixed = !body.defines(func, load.pointer);
        (self.pressure.spare(ty) < HEADROOM
            && is_fixed
            && !load.may_trap()
            && !cx.is_poll(load.inst))
        .then_some(())?;
        // An invariant user leaves the loop, and takes the value with it.
        let others = ir::arguments(func, user);
        (!Effects::is_pure(func, user)
            || others
                .iter()
                .any(|&arg| arg != value && body.defines(func, arg)))
        .then_some(())?;

        let location = cx.location(&load);
        let is_constant = load.is_speculatable()
            && load.flags.readonly()
            && self
                .memory
                .writer(cx, load.inst, &location, |_| false)
                .is_none();
        let holds = is_constant && (load.is_constant() || body.defines(cx.func(), value))
            || !body.defines(cx.func(), value)
                && cx.is_unshared(&location)
                && self.is_unchanged(cx, &load, location);
        if holds && cx.attempt(Transform::Demote, Some(body.header), Some(load.inst)) {
            let copy = cx.insert_copy(load.inst, user, |operand| operand);
            // Cranelift would hoist a `can_move` load straight back.
            cx.set_flags(copy, load.speculative_flags());
            let reloaded = cx.func().dfg.first_result(copy);
            cx.map_operands(
                user,
                |operand| if operand == value { reloaded } else { operand },
            );
            self.pressure.release(ty);
        }
        Some(())
    }

    /// Whether nothing from `load` to the end of the loop, the rest of the preheader included, may
    /// change or unmap `location`.
    fn is_unchanged(&self, cx: &mut Context, load: &Access, location: Location) -> bool {
        // A callee cannot reach a parameter that aliases nothing, but might unmap it.
        let is_private = cx.aliases().is_private(location.object);
        let location = Location {
            readonly: false,
            object: if is_private {
                location.object
            } else {
                Object::Untraced
            },
            ..location
        };
        let (then, now) = (
            cx.state_before(load.inst),
            cx.memory().state_on_entry(self.body.header),
        );
        let (clobber, structure) = (cx.clobber(now, location), cx.structure());
        MemorySsa::dominates(cx.func(), &structure, clobber, then)
    }

    /// Follows the stores that start the loop's only exit back to the header's parameters.
    fn demote_webs(&mut self, cx: &mut Context) -> Option<()> {
        let body = self.body;
        let &[exit] = &*body.exits else { return None };
        let landing = exit.target(cx.func());
        (exit.from == body.latch() && cx.graph().sole_pred(landing).is_some()).then_some(())?;
        let mut earlier = Vec::<Inst>::new();
        for inst in cx.func().layout.block_insts(landing).collect::<Vec<_>>() {
            match cx.access(inst) {
                Some(store) if store.is_store && !store.may_trap() => {
                    let location = cx.location(&store);
                    let is_first = !earlier.iter().any(|&other| cx.may_write(other, &location));
                    if is_first {
                        self.demote_web(cx, &store, &location);
                    }
                    earlier.push(inst);
                }
                _ if Effects::is_pure(cx.func(), inst) => {}
                _ => break,
            }
            (earlier.len() < 64).then_some(())?;
        }
        Some(())
    }

    fn demote_web(&mut self, cx: &mut Context, store: &Access, location: &Location) -> Option<()> {
        let (func, body, memory) = (cx.func(), self.body, &self.memory);
        let position = (0..func.dfg.num_block_params(body.header))
            .find(|&at| body.back_edge.arg(func, at) == Some(store.value))?;
        let param = func.dfg.block_params(body.header)[position];
        let step =
            ir::defining_inst(func, store.value).filter(|_| body.defines(func, store.value))?;
        // One read, by the one write: the value never needs a register for longer than that.
        let is_update = self.uses.get(&param).is_some_and(|users| *users == [step]);
        let is_available = ir::defining_block(func, store.pointer)
            != func.layout.inst_block(store.inst)
            && !body.defines(func, store.pointer);
        (is_update
            && is_available
            && store.widening == Widening::None
            && self.pressure.spare(store.ty) < HEADROOM)
            .then_some(())?;
        let may_trap = body.insts(func).any(|inst| cx.effect(inst).may_trap());
        let is_dead = cx.is_unshared(location)
            && !(may_trap && cx.is_seen_by_traps(location))
            && memory.barrier.is_none()
            && memory.writer(cx, store.inst, location, |_| false).is_none()
            && memory.reader(cx, store.inst, location, |_| false).is_none();
        // The store is certain to follow only if the loop neither traps nor runs for ever.
        let is_mapped = !may_trap && memory.poll.is_none()
            || cx.aliases().is_private(location.object) && is_in_slot(cx, location);
        (is_dead
            && is_mapped
            && self.always_ends
            && cx.attempt(Transform::Demote, Some(body.header), Some(store.inst)))
        .then_some(())?;

        let initial = body.entry_edge().arg(cx.func(), position)?;
        let (
            flags,
            Access {
                pointer, offset, ..
            },
        ) = (store.flags, *store);
        cx.append(body.preheader, |at| {
            at.ins().store(flags, initial, pointer, offset)
        });
        let current = cx.insert(step, |at| at.ins().load(store.ty, flags, pointer, offset));
        cx.map_operands(
            step,
            |operand| if operand == param { current } else { operand },
        );
        cx.move_after(store.inst, step);
        self.pressure.release(store.ty);
        Some(())
    }
}
