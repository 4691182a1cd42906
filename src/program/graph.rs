//! Which functions of a batch refer to which.

use crate::compat::release;
use crate::ir;
use crate::promises::Callee;
use core::mem;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{FuncRef, Function, GlobalValue, GlobalValueData, InstructionData};
use rustc_hash::FxHashMap;

/// Where each name is defined, or `None` if more than one function claims it.
pub(crate) type Positions = FxHashMap<Callee, Option<usize>>;

pub(crate) fn positions(names: impl Iterator<Item = Option<Callee>>) -> Positions {
    let mut positions = Positions::default();
    for (index, name) in names.enumerate() {
        if let Some(name) = name {
            let entry = positions.entry(name);
            entry.and_modify(|at| *at = None).or_insert(Some(index));
        }
    }
    positions
}

/// A mention of one function of the batch in another.
#[derive(Clone, Copy)]
pub(crate) struct Reference {
    pub to: usize,
    /// Whether it calls that function, and does nothing else with its address.
    pub is_call: bool,
}

/// The references that the instructions and the prologue of `func` make.
pub(crate) fn references(func: &Function, positions: &Positions) -> Vec<Reference> {
    let position = |name: Option<Callee>| *positions.get(&name?)?;
    let mut imports = SecondaryMap::<FuncRef, Option<usize>>::new();
    for import in func.dfg.ext_funcs.keys() {
        imports[import] = position(Callee::imported_by(func, import));
    }
    let mut symbols = SecondaryMap::<GlobalValue, Option<usize>>::new();
    for (global, data) in &func.global_values {
        if let GlobalValueData::Symbol { name, .. } = data {
            symbols[global] = position(Callee::named_by(func, name));
        }
    }
    if (imports.values().chain(symbols.values())).all(Option::is_none) {
        return Vec::new();
    }
    let blocks: Vec<_> = func.layout.blocks().collect();
    let references = ir::insts_of(func, &blocks).filter_map(|inst| {
        let (to, is_call) = match func.dfg.insts[inst] {
            InstructionData::Call { func_ref, .. } | InstructionData::TryCall { func_ref, .. } => {
                (imports[func_ref], !func.dfg.ext_funcs[func_ref].patchable)
            }
            InstructionData::FuncAddr { func_ref, .. } => (imports[func_ref], false),
            InstructionData::UnaryGlobalValue { global_value, .. } => {
                (symbols[global_value], false)
            }
            _ => return None,
        };
        Some(Reference { to: to?, is_call })
    });
    let handler = release::stack_limit_handler(func).and_then(|import| imports[import]);
    let handler = handler.map(|to| Reference { to, is_call: false });
    references.chain(handler).collect()
}

/// The functions that `roots` lead to, in a postorder of the graph of `references`.
pub(crate) fn callees_first(
    references: &[Vec<Reference>],
    roots: impl DoubleEndedIterator<Item = usize>,
) -> Vec<usize> {
    enum Step {
        Enter(usize),
        Leave(usize),
    }
    let mut order = Vec::with_capacity(references.len());
    let mut entered = vec![false; references.len()];
    let mut stack: Vec<_> = roots.rev().map(Step::Enter).collect();
    while let Some(step) = stack.pop() {
        match step {
            Step::Enter(index) if mem::replace(&mut entered[index], true) => {}
            Step::Enter(index) => {
                stack.push(Step::Leave(index));
                stack.extend(references[index].iter().map(|it| Step::Enter(it.to)));
            }
            Step::Leave(index) => order.push(index),
        }
    }
    order
}

/// Cuts the postorder `order` into waves. A function refers to none of its own wave, so a wave can be
/// worked on in any order, or all at once. Only a recursive reference leads to a later wave.
pub(crate) fn waves(references: &[Vec<Reference>], order: &[usize]) -> Vec<Vec<usize>> {
    let mut waves: Vec<Vec<usize>> = Vec::new();
    let mut wave_of = vec![None; references.len()];
    for &index in order {
        let earlier = references[index].iter().filter_map(|it| wave_of[it.to]);
        let wave = earlier.max().map_or(0, |wave: usize| wave + 1);
        wave_of[index] = Some(wave);
        waves.resize_with(waves.len().max(wave + 1), Vec::new);
        waves[wave].push(index);
    }
    waves
}
