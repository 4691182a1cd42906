//! Versioning for stores whose range cannot be known ahead of the loop.
//!
//! ```text
//! header:                                   header:
//!     v2 = load v0+8                            v2 = load v0+8
//!     store v3, v4                  =>          if v4 is near v0+8: finish in a copy of the loop
//!                                               store v3, v4
//! ```
//!
//! Each such store is tested just before it happens. One that would hit a cell leaves for good, so
//! in the loop that remains no store does, and hoisting and promotion can treat the cells as apart.
//! The test is pure, and both ways run what the original ran.

use super::clusters::{Cluster, Extent, Site, cluster, conflict, site};
use super::plan::{CHAIN_GAIN, MAX_SIZE};
use crate::cfg::Edge;
use crate::context::Context;
use crate::edit;
use crate::ir;
use crate::loops::{Body, Invariance, LoopMemory, Pressure};
use crate::remark::{Reason, Transform};
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{Inst, InstBuilder};

/// What one test costs on each trip, in instructions.
const TEST_COST: usize = 4;

/// How many instructions of the loop each point of net gain pays for.
const SIZE_PER_GAIN: usize = 16;

/// Ahead of `store`, the bytes that it and its neighbours write are compared with those of `cell`.
struct StoreTest {
    store: Inst,
    written: Extent,
    cell: Extent,
}

struct Plan {
    tests: Vec<StoreTest>,
    groups: Vec<(Inst, u16)>,
}

pub(crate) fn run(cx: &mut Context) {
    // A mispredicted test must not hand a Spectre guard a stale bound, even after the loop.
    if !cx.may_speculate() || !cx.guards.is_empty() {
        return;
    }
    let mut bodies = cx.copyable_loops();
    bodies.retain(|body| plan(cx, body).is_some());
    cx.close_loops(&bodies);
    for body in bodies {
        cx.hoist_pure(&body, &body.blocks);
        // Closing the other loops may have renamed values that the first plan mentioned.
        let Some(plan) = plan(cx, &body) else {
            continue;
        };
        if !cx.can_copy(&body.blocks, 2) {
            cx.decline(
                Transform::GuardStores,
                Some(body.header),
                None,
                Reason::Budget,
            );
        } else if cx.attempt(Transform::GuardStores, Some(body.header), None) {
            apply(cx, &body, &plan);
        }
    }
}

fn plan(cx: &mut Context, body: &Body) -> Option<Plan> {
    let (func, size) = (cx.func(), body.size(cx.func()));
    let is_unfit = |inst| {
        let effect = cx.effect(inst);
        effect.writes() && cx.access(inst).is_none()
            || cx
                .tables
                .aliases
                .scope(inst)
                .is_some_and(|scope| scope.header == body.header)
    };
    if size > MAX_SIZE
        || !body.insts(func).any(|inst| cx.effect(inst).writes())
        || body.insts(func).any(is_unfit)
    {
        return None;
    }
    let invariance = Invariance::of(func, body);
    let mut accesses = body.insts(func).filter_map(|inst| cx.access(inst));
    accesses
        .find(|access| !access.is_constant() && invariance.contains(func, body, access.pointer))?;
    drop(accesses);
    let memory = LoopMemory::of(cx, body);
    let mut sites = Vec::new();
    for (access, location) in &memory.accesses {
        let is_cell =
            invariance.contains(cx.func(), body, access.pointer) && !cx.is_poll(access.inst);
        if access.is_store
            || is_cell
                && memory
                    .writer(cx, access.inst, location, |_| false)
                    .is_some()
        {
            sites.push(site(cx, *access, &[]));
        }
    }
    let clusters = cluster(cx, body, &invariance, &sites);
    let mut pressure = body.pressure(cx);
    let mut plan = Plan {
        tests: Vec::new(),
        groups: Vec::new(),
    };
    let mut net_gain = 0;
    for (group, cell) in (1..).zip(&clusters) {
        let others = clusters
            .iter()
            .filter(|other| cell.is_invariant && other.address.base != cell.address.base);
        let others: Vec<_> = others
            .filter(|other| conflict(cx, cell, other).is_some())
            .collect();
        let tests: Vec<_> = others
            .iter()
            .flat_map(|other| store_tests(cx, other, cell.extent))
            .collect();
        let cost = TEST_COST * others.iter().filter(|other| !other.is_invariant).count();
        let gain = if tests.is_empty() {
            0
        } else {
            gain(cx, cell, &mut pressure).saturating_sub(cost)
        };
        plan.groups.extend(
            cell.members
                .iter()
                .map(|site| (site.access.inst, if gain > 0 { group } else { 0 })),
        );
        if gain > 0 {
            net_gain += gain;
            plan.tests.extend(tests);
        }
    }
    (net_gain > 1 && net_gain * SIZE_PER_GAIN >= size).then_some(plan)
}

/// What keeping the loads of `cell` in registers saves per trip.
fn gain(cx: &Context, cell: &Cluster, pressure: &mut Pressure) -> usize {
    let is_hot_load = |site: &&Site| {
        !site.access.is_store && !cx.is_cold(ir::block_of(cx.func(), site.access.inst))
    };
    let mut gain = 0;
    for load in cell.members.iter().filter(is_hot_load) {
        let is_chain = cell
            .members
            .iter()
            .any(|site| site.access.is_store && site.overlaps(load));
        if pressure.reserve(load.access.ty) {
            // Recent processors pass an integer from store to load at no cost, but not a float.
            gain += if is_chain && !load.access.ty.is_int() {
                2 * CHAIN_GAIN
            } else {
                1
            };
        }
    }
    gain
}

/// One test for the stores of `cluster` in each block, ahead of the first of them.
fn store_tests(cx: &Context, cluster: &Cluster, cell: Extent) -> Vec<StoreTest> {
    let func = cx.func();
    let stores = || cluster.members.iter().filter(|site| site.access.is_store);
    let leads = |site: &&Site| {
        let is_earlier = |other: &Site| {
            let (ours, theirs) = (site.access.inst, other.access.inst);
            ir::block_of(func, ours) == ir::block_of(func, theirs)
                && func.layout.pp_cmp(theirs, ours).is_lt()
        };
        !stores().any(is_earlier)
    };
    let test = |site: &Site| {
        let start = i64::from(site.access.offset) - (site.address.offset - cluster.address.offset);
        let end = start + (cluster.extent.end - cluster.extent.start);
        StoreTest {
            store: site.access.inst,
            written: Extent {
                pointer: site.access.pointer,
                start,
                end,
            },
            cell,
        }
    };
    stores().filter(leads).map(test).collect()
}

fn apply(cx: &mut Context, body: &Body, plan: &Plan) {
    let slow = cx.copy_blocks(&body.blocks);
    let fallback = slow.block(body.header);
    cx.tables.block_marks[fallback].fallback = true;
    let mut detours = Vec::new();
    for &StoreTest {
        store,
        written,
        cell,
    } in &plan.tests
    {
        cx.hoist_value(body, cell.pointer);
        let ty = cx.isa().pointer_type();
        let spread = written.end - written.start - 1;
        let offset = cell.start - written.start - spread;
        let lowest = cx.append(body.preheader, |at| {
            edit::add_constant(at, cell.pointer, offset)
        });
        let overlaps = cx.insert(store, |at| {
            let (distance, limit) = (
                at.ins().isub(written.pointer, lowest),
                edit::integer(at, ty, cell.end - cell.start + spread),
            );
            at.ins().icmp(IntCC::UnsignedLessThan, distance, limit)
        });
        let head = ir::block_of(cx.func(), store);
        let rest = cx.split_block(store);
        let detour = cx.split_edge(Edge::new(head, 0));
        cx.set_terminator(head, |at| at.ins().brif(overlaps, detour, &[], rest, &[]));
        detours.push(detour);
    }
    let body = cx.body_after(body.preheader).expect("it is still a loop");
    let tail = cx.divert(&body, &detours, fallback);
    tail.blocks().iter().for_each(|&block| cx.set_cold(block));
    super::mark_groups(cx, &body, &plan.groups);
}
