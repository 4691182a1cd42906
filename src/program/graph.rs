//! Which functions of a batch refer to which.

use crate::collections::FxHashMap;
use crate::compat::release;
use crate::ir;
use crate::promises::Callee;
use alloc::vec::Vec;
use core::mem;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{
    FuncRef, Function, GlobalValue, GlobalValueData, Inst, InstructionData,
};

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
    /// The call, if it calls that function and does nothing else with its address.
    pub call: Option<Inst>,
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
        Some(Reference {
            to: to?,
            call: is_call.then_some(inst),
        })
    });
    let handler = release::stack_limit_handler(func).and_then(|import| imports[import]);
    let handler = handler.map(|to| Reference { to, call: None });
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

/// The functions that can be worked on at once, and the recursions that are complete after them.
#[derive(Default)]
pub(crate) struct Wave {
    pub functions: Vec<usize>,
    pub cycles: Vec<Vec<usize>>,
}

/// Cuts the postorder `order` into waves. A function refers to none of its own wave. It refers to a
/// later one only within a recursion, and to another recursion only once that is complete.
pub(crate) fn waves(references: &[Vec<Reference>], order: &[usize]) -> Vec<Wave> {
    let mut waves: Vec<Wave> = Vec::new();
    // The first wave that may rely on each function.
    let mut ready = vec![0; references.len()];
    for component in components(references, order) {
        let mut last = 0;
        for &index in &component {
            let needs = references[index].iter().map(|it| ready[it.to]);
            let wave = needs.max().unwrap_or(0);
            waves.resize_with(waves.len().max(wave + 1), Wave::default);
            waves[wave].functions.push(index);
            (ready[index], last) = (wave + 1, last.max(wave));
        }
        component.iter().for_each(|&index| ready[index] = last + 1);
        let calls_itself = references[component[0]]
            .iter()
            .any(|it| it.to == component[0]);
        if component.len() > 1 || calls_itself {
            waves[last].cycles.push(component);
        }
    }
    waves
}

/// The strongly connected components, callees first, each in the postorder `order`. This is the second
/// half of Kosaraju's algorithm.
fn components(references: &[Vec<Reference>], order: &[usize]) -> Vec<Vec<usize>> {
    let mut referrers = vec![Vec::new(); references.len()];
    for &index in order {
        (references[index].iter()).for_each(|it| referrers[it.to].push(index));
    }
    let (mut component_of, mut count) = (vec![None; references.len()], 0);
    for &root in order.iter().rev() {
        if component_of[root].is_some() {
            continue;
        }
        let mut work = vec![root];
        while let Some(index) = work.pop() {
            if component_of[index].is_none() {
                component_of[index] = Some(count);
                work.append(&mut referrers[index]);
            }
        }
        count += 1;
    }
    let mut components = vec![Vec::new(); count];
    for &index in order {
        components[count - 1 - component_of[index].expect("it was visited")].push(index);
    }
    components
}
