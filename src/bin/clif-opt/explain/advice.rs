//! The change in a front end that would lift each kind of refusal.

use clif_opt::Reason;
use cranelift_codegen::ir::{AliasRegion, Function, Inst, MemFlagsData};

/// What to do about `reason`, which `blocker` raised against `subject`; if anything can be done.
pub fn help(
    func: &Function,
    reason: Reason,
    subject: Option<Inst>,
    blocker: Option<Inst>,
) -> Option<String> {
    let address = |inst: Option<Inst>| {
        let data = &func.dfg.insts[inst?];
        let base = *func.dfg.inst_args(inst?).last()?;
        Some((func.dfg.resolve_aliases(base), data.load_store_offset()?))
    };
    let same_address = address(subject).is_some() && address(subject) == address(blocker);
    let home = blocker.and_then(|inst| func.layout.inst_block(inst));
    let is_cold = home.is_some_and(|block| func.layout.is_cold(block));
    let blocker = blocker.map(|inst| Kind::of(func, inst));
    let subject = subject.map(|inst| Kind::of(func, inst));
    let help = match (reason, blocker) {
        (Reason::Clobbered | Reason::Read, _) if same_address => return None,
        (Reason::Clobbered | Reason::Read | Reason::Unbounded, Some(Kind::Access(blocker))) => {
            return Some(separate(
                func,
                subject.and_then(Kind::region),
                blocker.alias_region(),
            ));
        }
        (Reason::Clobbered | Reason::Read, Some(Kind::Call)) if is_cold => {
            "declare the callee's effects; cold calls are moved only out of small innermost loops"
        }
        (Reason::Clobbered | Reason::Read, Some(Kind::Call)) => {
            "declare the callee's effects; if the call is rare, keep it in a `cold` block"
        }
        (Reason::Clobbered | Reason::Read, Some(Kind::Other)) => {
            "nothing crosses an atomic or a fence; keep it out of the loop if it is not needed there"
        }
        (Reason::Observed, Some(Kind::Access(flags))) if !flags.notrap() => {
            "mark that access `notrap` if it cannot fault, or promise `traps-are-fatal`"
        }
        (Reason::Observed, Some(Kind::Call)) => {
            "declare that the callee cannot trap, or promise `traps-are-fatal`"
        }
        (Reason::Observed, _) => "promise `traps-are-fatal` if nothing reads memory after a trap",
        (Reason::Unsafe, _) if matches!(subject, Some(Kind::Access(_))) => {
            "emit it before anything in the loop that may trap or branch; or, for a load whose address is \
             always valid, mark it `notrap can_move` or promise that its pointer is \
             `dereferenceable`"
        }
        (Reason::Unsafe, _) => "emit it ahead of the branches, stores and other checks of the loop",
        (Reason::Poll | Reason::Polling, _) => {
            "if no other thread touches this memory, promise that it is `unshared`"
        }
        (Reason::Cold, _) => "if the path is in fact common, do not mark its block `cold`",
        (Reason::Pressure, _) => {
            "keep fewer values live: split the loop, or move a rare call to a `cold` block"
        }
        (Reason::Shape, _) => "access these bytes with one offset, width and byte order",
        (Reason::Escapes, Some(Kind::Call)) => {
            "pass the callee a copy in a slot of its own, so that only that one escapes"
        }
        (Reason::Escapes | Reason::Indexed, _) => {
            "give the fields that are accessed at constant offsets a slot of their own"
        }
        (Reason::Unbounded, _) => {
            "index the stores by the loop's counter, or give them an alias region of their own"
        }
        (Reason::Skipped, _) => "`--passes exhaustive` looks at every loop",
        (Reason::Budget, _) => "split the function, or raise `Options::growth`",
        (Reason::NoSpeculation, _) => "set `enable_licm=true`, unless execution is being metered",
        _ => return None,
    };
    Some(help.to_owned())
}

fn separate(func: &Function, own: Option<AliasRegion>, other: Option<AliasRegion>) -> String {
    let fix = match own.filter(|_| own == other) {
        Some(region) => {
            let description = &func.dfg.alias_regions[region].description;
            format!("split {region} (\"{description}\") in two")
        }
        None => "give them different alias regions".to_owned(),
    };
    format!("if the two never overlap, {fix}, or promise `no-alias` for a pointer parameter")
}

#[derive(Clone, Copy)]
enum Kind {
    /// A plain load or store.
    Access(MemFlagsData),
    Call,
    Other,
}

impl Kind {
    fn of(func: &Function, inst: Inst) -> Self {
        let data = &func.dfg.insts[inst];
        match data.memflags() {
            Some(flags) if !data.opcode().other_side_effects() => {
                Self::Access(func.dfg.mem_flags[flags])
            }
            _ if data.opcode().is_call() => Self::Call,
            _ => Self::Other,
        }
    }

    fn region(self) -> Option<AliasRegion> {
        match self {
            Self::Access(flags) => flags.alias_region(),
            Self::Call | Self::Other => None,
        }
    }
}
