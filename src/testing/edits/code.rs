//! Random graphs, instructions and terminators. Every value but one selector is a pointer.

use super::values::entry_params;
use crate::compat::release;
use crate::ir;
use crate::testing::dice::Dice;
use cranelift_codegen::cursor::{Cursor, FuncCursor};
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{
    AliasRegion, Block, BlockArg, BlockCall, ExceptionTableData, ExceptionTableItem, FuncRef,
    Function, Inst, InstBuilder, JumpTableData, MemFlagsData, Value,
};

/// The declarations that the code uses.
pub const TEMPLATE: &str = r#"
function %edited(i32, i64, i64) system_v {
    region0 = 0 "first"
    region1 = 1 "second"
    sig0 = () -> i64 system_v
    fn0 = %unknown sig0
block0(v0: i32, v1: i64, v2: i64):
    return
}"#;

const MAX_BLOCKS: i64 = 10;

/// Gives the parsed [`TEMPLATE`] a body.
pub fn function(mut func: Function, dice: &mut Dice) -> Function {
    let successors = graph(dice);
    let entry = func.layout.entry_block().expect("the template has a body");
    let placeholder = ir::terminator(&func, entry);
    func.layout.remove_inst(placeholder);
    let mut blocks = vec![entry];
    for _ in 1..successors.len() {
        let block = func.dfg.make_block();
        func.layout.append_block(block);
        for _ in 0..dice.index(3) {
            func.dfg.append_block_param(block, I64);
        }
        blocks.push(block);
    }
    let density = dice.range(1, 4) as usize;
    for (&block, successors) in blocks.iter().zip(successors) {
        let mut pool = [entry, block]
            .map(|block| super::values::pointers(&func, block).collect::<Vec<_>>())
            .concat();
        let mut at = FuncCursor::new(&mut func).at_bottom(block);
        for _ in 0..dice.index(density + 1) {
            let result = instruction(&mut at, dice, &pool);
            pool.extend(result);
        }
        let targets: Vec<_> = successors.iter().map(|&index| blocks[index]).collect();
        terminator(&mut at, dice, &pool, &targets);
    }
    func
}

/// The successors of each block. Forward edges come first, so that it is known which back edges
/// keep the graph reducible.
fn graph(dice: &mut Dice) -> Vec<Vec<usize>> {
    let count = dice.range(2, MAX_BLOCKS) as usize;
    let reducible = dice.chance(50);
    let mut dominators = vec![u32::MAX; count];
    dominators[0] = 1;
    let mut successors = vec![Vec::new(); count];
    for (from, targets) in successors.iter_mut().enumerate() {
        let later = count - from - 1;
        for _ in 0..dice.weighted(&[(4, 1), (5, 2), (1, 3)]).min(2 * later) {
            let reach = dice.pick(&[1, 2, later]).min(later);
            let to = from + 1 + dice.index(reach);
            dominators[to] &= dominators[from] | 1 << to;
            targets.push(to);
        }
        if from > 0 && dice.chance(40) {
            let to = 1 + dice.index(from);
            let is_natural = dominators[from] >> to & 1 == 1;
            targets.push(if is_natural || !reducible { to } else { from });
        }
    }
    successors
}

/// One of `pool`, whose later values are the more local ones.
pub fn operand(dice: &mut Dice, pool: &[Value]) -> Value {
    match dice.weighted(&[(3, 0), (3, 1), (2, 2)]) {
        0 => pool[0],
        1 => pool[pool.len() - 1],
        _ => dice.pick(pool),
    }
}

/// Emits a load, a store, a call, a fence or an addition, and gives its result.
pub fn instruction(at: &mut FuncCursor, dice: &mut Dice, pool: &[Value]) -> Option<Value> {
    let pointer = operand(dice, pool);
    let offset = 4 * dice.pick(&[0, 2, 4, 6, 1]);
    let region = dice.pick(&[None, Some(0), Some(1)]);
    let flags = MemFlagsData::trusted().with_alias_region(region.map(AliasRegion::from_u32));
    match dice.range(0, 39) {
        0..14 => Some(at.ins().load(I64, flags, pointer, offset)),
        14 => Some(at.ins().load(
            I64,
            release::switch(flags, |it| it.readonly = true),
            pointer,
            offset,
        )),
        15..33 => {
            at.ins().store(flags, pool[0], pointer, offset);
            None
        }
        33..38 => {
            let distance = at.ins().iconst(I64, i64::from(offset));
            Some(at.ins().iadd(pointer, distance))
        }
        38 => {
            let call = at.ins().call(FuncRef::from_u32(0), &[]);
            Some(at.func.dfg.first_result(call))
        }
        _ => {
            at.ins().fence();
            None
        }
    }
}

/// Arguments for an edge into `target`.
pub fn arguments(func: &Function, dice: &mut Dice, pool: &[Value], target: Block) -> Vec<BlockArg> {
    let params = func.dfg.block_params(target).iter();
    params.map(|_| operand(dice, pool).into()).collect()
}

/// Emits a terminator with an edge to each of `targets`.
pub fn terminator(at: &mut FuncCursor, dice: &mut Dice, pool: &[Value], targets: &[Block]) -> Inst {
    let selector = entry_params(at.func)[0];
    let mut args: Vec<_> = (targets.iter().map(|&to| arguments(at.func, dice, pool, to))).collect();
    let is_call = targets.len() >= 2 && dice.chance(10);
    match *targets {
        [] => return at.ins().return_(&[]),
        [to] => return at.ins().jump(to, &args[0]),
        [a, b] if !is_call => return at.ins().brif(selector, a, &args[0], b, &args[1]),
        _ => {}
    }
    if let (true, Some(first)) = (is_call, args[0].first_mut()) {
        *first = BlockArg::TryCallRet(0);
    }
    let dfg = &mut at.func.dfg;
    let calls: Vec<_> = (targets.iter().zip(args))
        .map(|(&to, args)| BlockCall::new(to, args, &mut dfg.value_lists))
        .collect();
    if is_call {
        let callee = FuncRef::from_u32(0);
        let handlers = calls[1..].iter().copied().map(ExceptionTableItem::Default);
        let table = ExceptionTableData::new(dfg.ext_funcs[callee].signature, calls[0], handlers);
        let table = dfg.exception_tables.push(table);
        at.ins().try_call(callee, &[], table)
    } else {
        let table = (dfg.jump_tables).push(JumpTableData::new(calls[0], &calls[1..]));
        at.ins().br_table(selector, table)
    }
}
