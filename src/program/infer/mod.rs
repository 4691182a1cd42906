//! Reading a function's [`CallEffects`] off its body.
//!
//! The effects are the union of those of its instructions, less what no caller can see: the
//! accesses to its own frame. To tell which accesses those are, and which stay within reach of the
//! arguments, each value gets the set of [`Sources`] from which it may have been computed. CLIF
//! does not tell pointers from integers, so `table + index` counts as an address in the arguments
//! only if *both* operands come from there.
//!
//! A function that calls the unknown may do anything, but still shows which of its arguments it
//! never hands on.
//!
//! The cost is linear in the size of the function.

mod sources;

use crate::compat::release;
use crate::ir::{self, Access, Effect, Effects};
use crate::pipeline::Setup;
use crate::{ArgumentUses, CallEffects, Callee, Optimizer, Params, Reach};
use alloc::vec::Vec;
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
        if inference == Inference::Off || self.callees.contains_key(&name) {
            return;
        }
        let setup = Setup {
            isa,
            options: &self.options,
            promises: &self.options.promises,
            callees: &self.callees,
            objects: &self.objects,
        };
        let mut model = Effects::default();
        setup.describe(func, &mut model);
        if let Some(effects) = infer(func, &model, isa, inference).filter(|it| !it.is_opaque) {
            self.declare(name, effects);
        }
    }

    /// What has been declared or inferred about calls to `name`, unless it was found to do anything.
    pub fn effects_of(&self, name: &Callee) -> Option<&CallEffects> {
        self.callees().get(name).filter(|known| !known.is_opaque)
    }

    /// Drops what was inferred from an earlier definition of `name`.
    pub(crate) fn forget(&mut self, name: &Callee) {
        if self.callees.get(name).is_some_and(|known| known.inferred) {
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
    let mut order: Vec<Block> = Dfs::new().post_order_iter(func).collect();
    let returns = !has_cycle(func, &order);
    order.reverse();
    if order.is_empty() || model.may_return_twice() {
        return None;
    }

    let mut summary = Summary {
        func,
        inference,
        sources: Sources::of_values(func, &order, isa.pointer_type())?,
        reads: Footprint::default(),
        writes: Footprint::default(),
        leaked: Sources::NONE,
        may_trap: false,
        returns,
        is_opaque: false,
    };
    for inst in ir::insts_of(func, &order) {
        summary.add(inst, model.of(func, inst));
    }
    let arguments = ArgumentUses {
        read: summary.reads.params,
        written: summary.writes.params,
        captured: summary.leaked.params,
    };
    let integers = Some(Params::integers_of(&func.signature));
    let captures = arguments.captured != Params::NONE;
    // An address in the frame differs from call to call.
    if summary.is_opaque || summary.leaked.contains(Sources::FRAME) {
        let mut params = func.signature.params.iter().enumerate();
        let spares_a_pointer = params.any(|(position, param)| {
            param.value_type == isa.pointer_type() && !arguments.captured.contains(position)
        });
        return spares_a_pointer.then_some(CallEffects {
            captures,
            arguments,
            inferred: true,
            is_opaque: true,
            integers,
            ..CallEffects::UNKNOWN
        });
    }
    Some(CallEffects {
        reads: summary.reads.into_reach(),
        writes: summary.writes.into_reach(),
        captures,
        arguments,
        may_trap: summary.may_trap,
        returns: summary.returns,
        inferred: true,
        integers,
        ..CallEffects::PURE
    })
}

/// Whether a pure instruction sees something that may differ between two calls with the same arguments.
fn sees_the_machine(opcode: Opcode) -> bool {
    matches!(
        opcode,
        Opcode::GetStackPointer
            | Opcode::GetFramePointer
            | Opcode::GetReturnAddress
            | Opcode::DynamicStackAddr
            // A fiber may move to another thread.
            | Opcode::TlsValue
    )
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
    /// Whether it does or sees something that [`CallEffects`] can only describe as anything.
    is_opaque: bool,
}

impl Summary<'_> {
    fn add(&mut self, inst: Inst, effect: Effect<'_>) {
        let opcode = ir::opcode(self.func, inst);
        match effect {
            Effect::Load(access) | Effect::Store(access) => self.add_access(&access),
            Effect::Call(callee) if *callee != CallEffects::UNKNOWN => self.add_call(inst, callee),
            Effect::Call(_) | Effect::Barrier | Effect::Register => {
                self.is_opaque = true;
                self.leak_operands(inst);
            }
            Effect::Exit if opcode.is_return() => {
                self.is_opaque |= opcode.is_call();
                self.leak_operands(inst);
            }
            Effect::Exit | Effect::Check => self.may_trap = true,
            Effect::Pure => self.is_opaque |= sees_the_machine(opcode),
            Effect::Branch => {}
        }
    }

    fn leak_operands(&mut self, inst: Inst) {
        ir::for_each_operand(self.func, inst, |value| {
            self.leaked = self.leaked | self.sources[value]
        });
    }

    fn add_call(&mut self, call: Inst, callee: &CallEffects) {
        let dfg = &self.func.dfg;
        let sources_of = |params: Params| {
            let args = dfg.inst_variable_args(call).iter().enumerate();
            let args = args.filter(|&(position, _)| params.contains(position));
            let sources = args.map(|(_, &arg)| self.sources[dfg.resolve_aliases(arg)]);
            sources.reduce(|all, more| all | more)
        };
        self.reads
            .add_reach(&callee.reads, sources_of(callee.read_arguments()));
        self.writes
            .add_reach(&callee.writes, sources_of(callee.written_arguments()));
        self.leaked = self.leaked | sources_of(callee.captured_arguments()).unwrap_or_default();
        self.may_trap |= callee.may_trap;
        self.returns &= callee.returns;
        self.is_opaque |= callee.is_opaque;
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
    /// The parameters that it is reached through.
    params: Params,
    beyond_arguments: bool,
    regions: Vec<u32>,
    beyond_regions: bool,
}

impl Footprint {
    fn add(&mut self, address: Sources, regions: Option<&[u32]>) {
        if address == Sources::FRAME {
            return;
        }
        self.params = self.params | address.params;
        self.beyond_arguments |= address == Sources::NONE || address.contains(Sources::ELSEWHERE);
        self.regions.extend(regions.unwrap_or_default());
        self.beyond_regions |= regions.is_none();
    }

    /// Adds what a callee reaches, if need be through `arguments`.
    fn add_reach(&mut self, reach: &Reach, arguments: Option<Sources>) {
        let anywhere = Sources::ELSEWHERE | arguments.unwrap_or_default();
        match (reach, arguments) {
            (Reach::Nothing, _) | (Reach::Arguments, None) => {}
            (Reach::Arguments, Some(arguments)) => self.add(arguments, None),
            (Reach::Regions(ids), _) => self.add(anywhere, Some(ids)),
            (Reach::Anything, _) => self.add(anywhere, None),
        }
    }

    fn into_reach(mut self) -> Reach {
        if self.params == Params::NONE && !self.beyond_arguments {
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
