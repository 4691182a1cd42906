//! Reading a function's [`CallEffects`] off its body.
//!
//! The effects are the union of those of its instructions, less what no caller can see: the
//! accesses to its own frame. To tell which accesses those are, and which stay within reach of the
//! arguments, each value gets the set of [`Sources`] from which it may have been computed. CLIF
//! does not tell pointers from integers, so `table + index` counts as an address in the arguments
//! only if *both* operands come from there.
//!
//! The cost is linear in the size of the function.

mod sources;

use crate::compat::release;
use crate::ir::{self, Access, Effect, Effects};
use crate::{CallEffects, Callee, Optimizer, Reach};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::{ArgumentPurpose, Block, Function, Inst, Opcode, Value};
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::traversals::Dfs;
use sources::Sources;

/// How much to learn about a function from its body, for the sake of its callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inference {
    /// Nothing, as when any function may be replaced later.
    Off,
    /// All but the alias regions that it accesses. Cranelift lets each function number its
    /// regions as it likes, so a callee's numbers may mean something else in its caller.
    #[default]
    WithoutRegions,
    /// Everything. This promises that a region's `user_id` means the same in every function, as
    /// `Context::inline` also requires.
    WithRegions,
}

impl Optimizer {
    /// Infers the effects of `func`, and uses them for calls to `name` in all later runs, unless
    /// effects have been [declared](Self::declare) for it.
    ///
    /// This promises that calls to `name` always run `func`. It learns most from a function that
    /// has been optimised, and whose own callees are known.
    pub fn learn(
        &mut self,
        name: Callee,
        func: &Function,
        isa: &dyn TargetIsa,
        inference: Inference,
    ) {
        self.forget(&name);
        if inference == Inference::Off || self.effects_of(&name).is_some() {
            return;
        }
        let volatile = self.options_mut().promises.volatile.clone();
        let mut model = Effects::default();
        model.reset(func, self.callees(), &volatile);
        if let Some(effects) = infer(func, &model, isa, inference) {
            self.declare(name, effects);
        }
    }

    /// What has been declared or inferred about calls to `name`.
    pub fn effects_of(&self, name: &Callee) -> Option<&CallEffects> {
        self.callees().get(name)
    }

    /// Drops what was inferred from an earlier definition of `name`.
    pub(crate) fn forget(&mut self, name: &Callee) {
        if self.effects_of(name).is_some_and(|known| known.inferred) {
            self.callees_mut().remove(name);
        }
    }
}

/// The effects of calling `func`, or `None` if it may do anything.
pub(super) fn infer(
    func: &Function,
    model: &Effects,
    isa: &dyn TargetIsa,
    inference: Inference,
) -> Option<CallEffects> {
    // The prologue's stack check and the copy of a struct argument are not in the body.
    let mut purposes = func.signature.params.iter().map(|param| param.purpose);
    if release::has_stack_limit(func)
        || purposes.any(|purpose| matches!(purpose, ArgumentPurpose::StructArgument(_)))
    {
        return None;
    }
    let post_order: Vec<Block> = Dfs::new().post_order_iter(func).collect();
    if ir::insts_of(func, &post_order).any(|inst| is_opaque(func, model, inst)) {
        return None;
    }

    let mut summary = Summary {
        func,
        inference,
        sources: Sources::of_values(func, &post_order, isa.pointer_type()),
        reads: Footprint::default(),
        writes: Footprint::default(),
        leaked: Sources::NONE,
        may_trap: false,
        returns: !has_cycle(func, &post_order),
    };
    for inst in ir::insts_of(func, &post_order) {
        summary.add(inst, model.of(func, inst));
    }
    // An address in the frame differs from call to call.
    (!summary.leaked.contains(Sources::FRAME)).then(|| CallEffects {
        reads: summary.reads.into_reach(),
        writes: summary.writes.into_reach(),
        captures: summary.leaked.contains(Sources::ARGUMENTS),
        may_trap: summary.may_trap,
        returns: summary.returns,
        returns_twice: false,
        inferred: true,
    })
}

/// Whether `inst` does or sees something that [`CallEffects`] can only describe as anything.
fn is_opaque(func: &Function, model: &Effects, inst: Inst) -> bool {
    let opcode = ir::opcode(func, inst);
    match model.of(func, inst) {
        Effect::Barrier | Effect::Register => true,
        Effect::Call(callee) => *callee == CallEffects::UNKNOWN || callee.returns_twice,
        Effect::Exit => opcode.is_call(),
        Effect::Pure => matches!(
            opcode,
            Opcode::GetStackPointer
                | Opcode::GetFramePointer
                | Opcode::GetReturnAddress
                | Opcode::DynamicStackAddr
                // A fiber may move to another thread between two calls.
                | Opcode::TlsValue
        ),
        Effect::Check | Effect::Load(_) | Effect::Store(_) | Effect::Branch => false,
    }
}

/// In a post-order, only an edge that closes a cycle leads to a block that does not come earlier.
fn has_cycle(func: &Function, post_order: &[Block]) -> bool {
    let mut finished = SecondaryMap::<Block, bool>::new();
    post_order.iter().any(|&block| {
        let mut edges = ir::destinations(func, block).iter();
        let goes_back = edges.any(|edge| !finished[edge.block(&func.dfg.value_lists)]);
        finished[block] = true;
        goes_back
    })
}

/// The effects of the instructions seen so far.
struct Summary<'a> {
    func: &'a Function,
    inference: Inference,
    sources: SecondaryMap<Value, Sources>,
    reads: Footprint,
    writes: Footprint,
    /// The sources of whatever is stored, returned or given to a callee that may keep it.
    leaked: Sources,
    may_trap: bool,
    returns: bool,
}

impl Summary<'_> {
    fn add(&mut self, inst: Inst, effect: Effect<'_>) {
        let operands = ir::arguments(self.func, inst).into_iter();
        let operands = operands.fold(Sources::NONE, |all, value| all | self.sources[value]);
        match effect {
            Effect::Load(access) | Effect::Store(access) => self.add_access(&access),
            Effect::Call(callee) => {
                self.reads.add_reach(&callee.reads, operands);
                self.writes.add_reach(&callee.writes, operands);
                if callee.captures {
                    self.leaked = self.leaked | operands;
                }
                self.may_trap |= callee.may_trap;
                self.returns &= callee.returns;
            }
            Effect::Exit if ir::opcode(self.func, inst).is_return() => {
                self.leaked = self.leaked | operands;
            }
            Effect::Exit | Effect::Check => self.may_trap = true,
            Effect::Pure | Effect::Branch => {}
            Effect::Barrier | Effect::Register => unreachable!("{inst} is opaque"),
        }
    }

    fn add_access(&mut self, access: &Access) {
        let region = access
            .region()
            .filter(|_| self.inference == Inference::WithRegions);
        let region = region.map(|region| [self.func.dfg.alias_regions[region].user_id]);
        let footprint = if access.is_store {
            self.leaked = self.leaked | self.sources[access.value];
            &mut self.writes
        } else {
            &mut self.reads
        };
        footprint.add(
            self.sources[access.pointer],
            region.as_ref().map(|id| &id[..]),
        );
        self.may_trap |= access.may_trap();
    }
}

/// The memory outside the frame that is read, or written. It is described both by region and by
/// address, since either description may turn out not to cover some later access.
#[derive(Default)]
struct Footprint {
    in_arguments: bool,
    beyond_arguments: bool,
    regions: Vec<u32>,
    beyond_regions: bool,
}

impl Footprint {
    fn add(&mut self, address: Sources, regions: Option<&[u32]>) {
        if address == Sources::FRAME {
            return;
        }
        self.in_arguments |= address.contains(Sources::ARGUMENTS);
        self.beyond_arguments |= address == Sources::NONE || address.contains(Sources::ELSEWHERE);
        self.regions.extend(regions.unwrap_or_default());
        self.beyond_regions |= regions.is_none();
    }

    fn add_reach(&mut self, reach: &Reach, arguments: Sources) {
        match reach {
            Reach::Nothing => {}
            Reach::Arguments => self.add(arguments, None),
            Reach::Regions(ids) => self.add(Sources::ELSEWHERE, Some(ids)),
            Reach::Anything => self.add(Sources::ELSEWHERE, None),
        }
    }

    fn into_reach(mut self) -> Reach {
        if !self.in_arguments && !self.beyond_arguments {
            Reach::Nothing
        } else if !self.beyond_regions {
            self.regions.sort_unstable();
            self.regions.dedup();
            Reach::Regions(self.regions)
        } else if !self.beyond_arguments {
            Reach::Arguments
        } else {
            Reach::Anything
        }
    }
}
