//! A pass of your own: where every path into a block has just stored to one address, store once,
//! in that block. The arms of a diamond are then often empty.
//!
//! `cargo run --example merge_stores -- FILE`

use clif_opt::edit::Variable;
use clif_opt::ir::{self, Access};
use clif_opt::memssa::State;
use clif_opt::text::SourceFile;
use clif_opt::{Context, Optimizer, Options};
use cranelift_codegen::ir::Block;
use cranelift_codegen::{isa, settings};
use std::{env, error::Error};

/// Returns how many stores have been saved.
pub fn merge_stores(cx: &mut Context) -> usize {
    let mut saved = 0;
    // In this order, a merged store can be merged again further down.
    for join in cx.graph().rpo() {
        while let Some(stores) = mergeable(cx, join) {
            let model = stores[0];
            let mut stored = Variable::new(cx.func().dfg.value_type(model.value));
            for store in &stores {
                stored.define(ir::block_of(cx.func(), store.inst), store.value);
            }
            let mut operands = [stored.at_start(cx, join), model.pointer].into_iter();
            let top = ir::first_inst(cx.func(), join);
            cx.insert_copy(model.inst, top, |old| operands.next().unwrap_or(old));
            stores.iter().for_each(|store| cx.remove_inst(store.inst));
            saved += stores.len() - 1;
        }
    }
    saved
}

/// The last store of each predecessor of `join`, if they differ in nothing but their values.
fn mergeable(cx: &mut Context, join: Block) -> Option<Vec<Access>> {
    let preds: Vec<_> = cx.graph().preds(join).map(|edge| edge.from).collect();
    let stores = preds.into_iter().map(|pred| last_store(cx, pred));
    let stores: Vec<_> = stores.collect::<Option<_>>()?;
    let kind = |store: &Access| {
        let operand_type = cx.func().dfg.value_type(store.value);
        (
            store.pointer,
            store.offset,
            store.flags,
            store.ty,
            operand_type,
        )
    };
    let are_alike = stores.iter().all(|store| kind(store) == kind(&stores[0]));
    (stores.len() > 1 && are_alike).then_some(stores)
}

/// The last write of `block`, if it is a store that can wait until after the block's jump.
fn last_store(cx: &mut Context, block: Block) -> Option<Access> {
    let State::Def(def) = cx.memory().state_on_exit(block) else {
        return None;
    };
    // Stores that may trap report their own source locations, so they cannot share one.
    let store = cx.access(def).filter(|store| !store.may_trap())?;
    if ir::block_of(cx.func(), def) != block || !cx.ends_in_jump(block) {
        return None;
    }
    let location = cx.location(&store);
    let mut inst = def;
    while let Some(next) = cx.func().layout.next_inst(inst) {
        // A trap would show that the store is missing, and so might the thread behind a poll.
        if cx.effect(next).may_trap() || cx.is_poll(next) || cx.may_read(next, &location) {
            return None;
        }
        inst = next;
    }
    Some(store)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = env::args().nth(1).ok_or("usage: merge_stores FILE")?;
    let flags = settings::Flags::new(settings::builder());
    let isa = isa::lookup_by_name("x86_64")?.finish(flags)?;
    let mut options = Options::default();
    options.verify = true;
    let mut optimizer = Optimizer::new(options);
    for function in &mut SourceFile::read(path)?.functions {
        let saved = optimizer.edit(&mut function.func, &*isa, merge_stores)?;
        println!("; Stores saved: {}\n{}", saved.unwrap_or(0), function.func);
    }
    Ok(())
}
