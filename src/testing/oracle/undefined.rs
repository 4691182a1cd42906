//! Finds the undefined behaviour that only a whole trace shows: false regions, false `readonly`,
//! false promises and reads of uninitialised slots.

use super::memory::{frame_address, is_stack_address};
use super::trace::{Access, AccessKind, Ending, Trace};
use super::{HEAP, Input, UNMAPPED, bytes};
use crate::Promises;
use std::collections::BTreeMap;

/// What has happened to one byte.
#[derive(Default)]
struct History<'a> {
    region: Option<u32>,
    store: Option<&'a Access>,
    readonly_load: Option<&'a Access>,
}

pub fn check(trace: &Trace, input: &Input, promises: &Promises) -> Result<(), String> {
    if let Ending::Undefined(why) | Ending::Unsupported(why) = &trace.ending {
        return Err(why.clone());
    }
    for (arg, promise) in input.args.iter().zip(&promises.params) {
        let (start, len) = (bytes::bits(arg), u128::from(promise.dereferenceable));
        if len > 0 && (start < HEAP.into() || start.saturating_add(len) > UNMAPPED.into()) {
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

impl<'a> History<'a> {
    fn add(&mut self, access: &'a Access, is_slot: bool, live: &[u32]) -> Result<(), &'static str> {
        if access.kind == AccessKind::Fault {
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
        // Wasmtime initialises what it loads as `readonly`, so the optimiser allows for such stores.
        let is_tolerated = (store.activation, store.region) == (load.activation, load.region)
            && matches!(
                load.kind,
                AccessKind::Load {
                    can_move: false,
                    ..
                }
            );
        match changes && !is_tolerated {
            true => Err("written although a load calls it `readonly`"),
            false => Ok(()),
        }
    }
}
