//! The clobber walker's definition, with no cache and no budget.

use crate::alias::Location;
use crate::memssa::{Query, State};
use cranelift_codegen::ir::Block;

/// What [`Walker::clobber`](crate::memssa::Walker::clobber) must answer, given steps enough.
pub fn naive_clobber(query: &mut Query, mut state: State, mut location: Location) -> State {
    loop {
        (state, location) = match state {
            State::Def(def) if !query.aliases.may_write(query.func, def, &location) => {
                (query.ssa.state_before(query.func, def), location)
            }
            State::Phi(block) => match above_phi(query, block, location) {
                Some(next) => next,
                None => return state,
            },
            _ => return state,
        };
    }
}

/// The state that the immediate dominator of `block` leaves and the name of `location` there,
/// unless a def in between may write it.
fn above_phi(query: &mut Query, block: Block, location: Location) -> Option<(State, Location)> {
    let top = (query.ssa).state_on_exit(query.structure.dominators.idom(block)?);
    let mut names = vec![(State::Phi(block), location)];
    // Names flow backwards until nothing changes. Only then is any def asked about.
    loop {
        let before = names.clone();
        for &(state, name) in before.iter().filter(|(state, _)| *state != top) {
            for (input, name) in inputs(query, state, name) {
                match names.iter_mut().find(|(known, _)| *known == input) {
                    Some((_, other)) if *other != name => *other = name.widened(),
                    Some(_) => {}
                    None => names.push((input, name)),
                }
            }
        }
        if names == before {
            break;
        }
    }
    let is_written = names.iter().any(|&(state, name)| match state {
        State::Def(def) if state != top => query.aliases.may_write(query.func, def, &name),
        _ => false,
    });
    (names.into_iter()).find(|&(state, _)| state == top && !is_written)
}

fn inputs(query: &mut Query, state: State, name: Location) -> Vec<(State, Location)> {
    match state {
        State::LiveOnEntry => Vec::new(),
        State::Def(def) => vec![(query.ssa.state_before(query.func, def), name)],
        State::Phi(join) => (query.ssa.incoming(query.graph, join))
            .map(|(edge, input)| (input, query.translate(name, edge)))
            .collect(),
    }
}
