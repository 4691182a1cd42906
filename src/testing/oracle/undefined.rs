//! Finds the undefined behaviour that only a whole trace shows: false regions, false `readonly`,
//! false promises and reads of uninitialised slots.

use super::memory::{frame_address, is_stack_address};
use super::trace::{Access, AccessKind, Ending, Trace};
use super::{HEAP, Input, UNMAPPED, vouched};
use crate::Promises;
use crate::compat::release;
use cranelift_codegen::ir::{Function, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// What has happened to one byte.
#[derive(Default)]
struct History<'a> {
    region: Option<u32>,
    store: Option<&'a Access>,
    readonly_load: Option<&'a Access>,
}

pub fn check(
    functions: &[&Function],
    trace: &Trace,
    input: &Input,
    promises: &Promises,
) -> Result<(), String> {
    if let Ending::Undefined(why) | Ending::Unsupported(why) = &trace.ending {
        return Err(why.clone());
    }
    for (position, promise) in promises.params.iter().enumerate().take(input.args.len()) {
        if promise.no_alias && is_aliased(trace, &derived_from(functions[input.entry], position)) {
            return Err(format!("parameter {position} has an alias"));
        }
    }
    let movable = vouched::by_movable_loads(functions, input)
        .into_iter()
        .flatten();
    for (start, end) in movable.chain(vouched::by_promises(input, promises)) {
        if start < HEAP || end > UNMAPPED {
            return Err(format!("{start:#x} is not dereferenceable"));
        }
    }

    let mut histories = BTreeMap::<u64, History>::new();
    let mut live = Vec::new();
    let mut started = 0;
    for access in &trace.accesses {
        while started <= access.activation {
            let depth = trace.activations[started as usize].depth;
            histories.split_off(&frame_address(depth));
            live.truncate(depth);
            live.push(started);
            started += 1;
        }
        live.truncate(trace.activations[access.activation as usize].depth + 1);
        for address in access.addresses() {
            let history = histories.entry(address).or_default();
            let verdict = history.add(access, is_stack_address(address), &live);
            verdict.map_err(|deed| format!("the byte at {address:#x} is {deed}"))?;
        }
    }
    Ok(())
}

/// The values that may be computed from the parameter at `position` without going through memory.
fn derived_from(func: &Function, position: usize) -> FxHashSet<Value> {
    let (dfg, entry) = (&func.dfg, func.layout.entry_block().expect("it has run"));
    let mut derived = FxHashSet::from_iter([dfg.block_params(entry)[position]]);
    let mut known = 0;
    while std::mem::replace(&mut known, derived.len()) < derived.len() {
        for inst in func
            .layout
            .blocks()
            .flat_map(|block| func.layout.block_insts(block))
        {
            let mut flow = |from: Value, to: &[Value]| {
                if derived.contains(&dfg.resolve_aliases(from)) {
                    derived.extend(to);
                }
            };
            if !dfg.insts[inst].opcode().can_load() {
                dfg.inst_args(inst)
                    .iter()
                    .for_each(|&arg| flow(arg, dfg.inst_results(inst)));
            }
            for edge in dfg.insts[inst].branch_destination(&dfg.jump_tables, &dfg.exception_tables)
            {
                let params = dfg.block_params(edge.block(&dfg.value_lists));
                for (arg, &param) in edge.args(&dfg.value_lists).zip(params) {
                    arg.as_value()
                        .into_iter()
                        .for_each(|arg| flow(arg, &[param]));
                }
            }
        }
    }
    let aliases = dfg
        .values()
        .filter(|&value| derived.contains(&dfg.resolve_aliases(value)));
    aliases.collect()
}

/// Whether the outermost call reaches some byte both through `derived` and otherwise.
fn is_aliased(trace: &Trace, derived: &FxHashSet<Value>) -> bool {
    let mut is_through = FxHashMap::default();
    let mut accesses = trace
        .accesses
        .iter()
        .filter(|access| access.activation == 0);
    accesses.any(|access| {
        access.pointer.is_some_and(|pointer| {
            let through = derived.contains(&pointer);
            access
                .addresses()
                .any(|byte| *is_through.entry(byte).or_insert(through) != through)
        })
    })
}

impl<'a> History<'a> {
    fn add(&mut self, access: &'a Access, is_slot: bool, live: &[u32]) -> Result<(), &'static str> {
        if let AccessKind::Fault(_) = access.kind {
            return Ok(());
        }
        self.region = self.region.or(access.region);
        if access.region.is_some() && access.region != self.region {
            return Err("in two regions");
        }
        match access.kind {
            AccessKind::Load { .. } if is_slot && self.store.is_none() => {
                return Err("read before it is written");
            }
            AccessKind::Load { readonly: true, .. } => self.readonly_load = Some(access),
            AccessKind::Store { .. } => self.store = Some(access),
            _ => return Ok(()),
        }
        let (Some(load), Some(store)) = (self.readonly_load, self.store) else {
            return Ok(());
        };
        // Calls are numbered as they start, so a later one that writes is inside the loading one.
        let changes = live.contains(&load.activation) && store.activation >= load.activation;
        let is_pinned = matches!(
            load.kind,
            AccessKind::Load {
                can_move: false,
                ..
            }
        );
        let is_tolerated = is_pinned
            && match release::READONLY_STARTS_AT_THE_LOAD {
                true => matches!(access.kind, AccessKind::Load { .. }),
                // Wasmtime initialises what it loads as `readonly`, so the optimiser allows for that.
                false => (store.activation, store.region) == (load.activation, load.region),
            };
        match changes && !is_tolerated {
            true => Err("written although a load calls it `readonly`"),
            false => Ok(()),
        }
    }
}
