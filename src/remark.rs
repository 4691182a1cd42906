//! What a pass did or declined to do, and why.

use cranelift_codegen::ir::{Block, Inst};
use std::fmt;

/// Declares a fieldless enum with a stable name and a phrase for each variant.
macro_rules! described {
    ($(#[$meta:meta])* $enum:ident { $($variant:ident = $name:literal: $phrase:literal,)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $enum {
            $(#[doc = $phrase] $variant,)*
        }

        impl $enum {
            /// Every variant.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// A stable identifier, for tools and filetests.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// A phrase for people.
            pub fn phrase(self) -> &'static str {
                match self { $(Self::$variant => $phrase,)* }
            }
        }
    };
}

described! {
    /// A kind of rewrite.
    Transform {
        RotateLoop = "rotate-loop": "move the exit test to the bottom of the loop",
        PeelLoop = "peel-loop": "run the first trip ahead of the loop",
        HoistLoad = "hoist-load": "hoist a load",
        HoistCheck = "hoist-check": "hoist an operation that may trap",
    }
}

described! {
    /// Why a rewrite was declined.
    Reason {
        Clobbered = "clobbered": "a write in the loop may change these bytes",
        Poll = "poll": "another thread may be using it to stop the loop",
    }
}

/// One decision of one pass. Entities are those of the function as it was given, so a remark
/// about a copy names the original.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Remark {
    /// The name of the pass that decided.
    pub pass: &'static str,
    /// The rewrite that it considered.
    pub transform: Transform,
    /// The header of the loop concerned, if any.
    pub header: Option<Block>,
    /// The instruction concerned, if any.
    pub inst: Option<Inst>,
    /// Why the rewrite was not made, or `None` if it was.
    pub declined: Option<Refusal>,
}

/// What stood in the way of a rewrite.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The rule that forbade it.
    pub reason: Reason,
    /// The instruction that made the rule apply, if one did.
    pub blocker: Option<Inst>,
}

impl Reason {
    /// This reason, caused by `blocker`.
    pub fn because_of(self, blocker: Inst) -> Refusal {
        Refusal {
            reason: self,
            blocker: Some(blocker),
        }
    }
}

impl From<Reason> for Refusal {
    fn from(reason: Reason) -> Self {
        Self {
            reason,
            blocker: None,
        }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.declined.map_or("applied", |_| "declined");
        write!(f, "{}: {verb} {}", self.pass, self.transform.name())?;
        if let Some(inst) = self.inst {
            write!(f, " at {inst}")?;
        }
        if let Some(header) = self.header {
            write!(f, " in {header}")?;
        }
        if let Some(Refusal { reason, blocker }) = self.declined {
            write!(f, ": {}", reason.name())?;
            if let Some(blocker) = blocker {
                write!(f, " ({blocker})")?;
            }
        }
        Ok(())
    }
}
