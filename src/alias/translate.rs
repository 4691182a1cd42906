//! Renaming a location as an edge is crossed backwards.

use super::{AliasAnalysis, Location};
use crate::cfg::{Edge, Structure};
use crate::ir::{self, Linear};
use cranelift_codegen::ir::{Function, Value, ValueDef};
use smallvec::SmallVec;

impl AliasAnalysis {
    /// The name at the start of `edge` for what is `location` at its end, widened if it has none.
    pub fn translate(
        &mut self,
        func: &Function,
        structure: &Structure,
        location: Location,
        edge: Edge,
    ) -> Location {
        let join = edge.target(func);
        let location = Location {
            // Above its header lie other executions of the loop.
            scope: (location.scope)
                .filter(|it| it.header != join || structure.dominates(join, edge.from)),
            ..location
        };
        let rename = |address| self.translate_address(func, structure, address, edge);
        match location.address.and_then(rename) {
            None => location.widened(),
            address => Location {
                address,
                ..location
            },
        }
    }

    fn translate_address(
        &mut self,
        func: &Function,
        structure: &Structure,
        address: Linear,
        edge: Edge,
    ) -> Option<Linear> {
        let (numbering, join) = (&mut self.numbering, edge.target(func));
        let mut renamed = SmallVec::<[(Value, Linear); 2]>::new();
        for leaf in SmallVec::<[Value; 4]>::from_slice(numbering.leaves(address.base)) {
            match func.dfg.value_def(leaf) {
                ValueDef::Param(block, position) if block == join => {
                    renamed.push((leaf, numbering.number(func, edge.arg(func, position)?)));
                }
                _ => {
                    let home = ir::defining_block(func, leaf)?;
                    if home == join || !structure.dominates(home, join) {
                        return None;
                    }
                }
            }
        }
        numbering.substitute(address, self.pointer_type, &renamed)
    }
}
