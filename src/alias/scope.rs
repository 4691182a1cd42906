//! What the test ahead of a versioned loop has proved about the accesses in it.
//!
//! The test sorts them into groups, and shows that only stores of its own group overlap an access.
//! Group zero is for stores that miss all other groups, but about which no more is known. The
//! proof rests on the bounds of one execution of the loop, and says nothing about two.

use super::AliasAnalysis;
use crate::ir::Access;
use cranelift_codegen::ir::{Block, Inst};

/// The place of one access in the proof for one loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    /// The header of the loop.
    pub(crate) header: Block,
    pub(crate) group: u16,
    is_store: bool,
}

impl Scope {
    /// Whether the two accesses share no byte within one execution of their loop.
    pub(super) fn excludes(self, other: Self) -> bool {
        let is_clear_of = |access: Self, store: Self| access.group != 0 && store.is_store;
        self.header == other.header
            && self.group != other.group
            && (is_clear_of(self, other) || is_clear_of(other, self))
    }
}

impl AliasAnalysis {
    /// What has been proved about the access `inst`.
    #[inline]
    pub(crate) fn scope(&self, inst: Inst) -> Option<Scope> {
        self.scopes[inst]
    }

    /// Puts `access` in `group` of the loop that `header` heads.
    pub(crate) fn set_scope(&mut self, access: &Access, header: Block, group: u16) {
        self.scopes[access.inst] = Some(Scope {
            header,
            group,
            is_store: access.is_store,
        });
    }

    /// Forgets what has been proved about `inst`.
    pub(crate) fn clear_scope(&mut self, inst: Inst) {
        if self.scope(inst).is_some() {
            self.scopes[inst] = None;
        }
    }

    /// Gives `copy` the scope of `inst`, in the copy of the loop that `map` names.
    pub(crate) fn copy_scope(&mut self, inst: Inst, copy: Inst, map: impl FnOnce(Block) -> Block) {
        if let Some(scope) = self.scope(inst) {
            let header = map(scope.header);
            self.scopes[copy] = Some(Scope { header, ..scope });
        }
    }

    /// Whether the test ahead of the loop of `header` keeps the accesses `a` and `b` apart.
    pub(crate) fn are_apart_in(&self, header: Block, a: Inst, b: Inst) -> bool {
        (self.scope(a).zip(self.scope(b))).is_some_and(|(a, b)| a.header == header && a.excludes(b))
    }
}
