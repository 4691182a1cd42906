//! A function under optimisation, with its analyses.
//!
//! Passes read the function freely but change it only through the methods in `edit/`, which keep
//! the edges and MemorySSA up to date. Analyses are computed when first asked for.

mod log;

pub(crate) use log::Log;

use crate::alias::{AliasAnalysis, Location};
use crate::budget::{self, Budget};
use crate::cfg::{Edge, Graph, Holding, PhiWeb, Structure};
use crate::ir::{self, Access, Effect, Linear, Numbering};
use crate::lineage::Roles;
use crate::memssa::{self, MemorySsa, Query, State, Walker};
use crate::promises::Promises;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::num::NonZeroU32;
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::ir::{Block, Function, Inst, Type, Value};
use cranelift_codegen::isa::TargetIsa;

/// What passes know about an instruction that the IR cannot say. Copies inherit it.
#[derive(Clone, Copy, Default)]
pub(crate) struct InstMarks {
    /// The input instruction that this is a copy of.
    pub original: PackedOption<Inst>,
    /// For inlined code, its position in [`Log::inlined_insts`].
    pub inlined: Option<NonZeroU32>,
    /// Whether it must run as often as it did in the input.
    pub poll: bool,
    /// For a branch that ends the strips of a loop, how many iterations they have.
    pub strip_length: u32,
    /// Whether that branch is the loop's own test as well.
    pub is_fused: bool,
    /// For a load that Cranelift could fold into its user in the input, that user.
    pub folds_into: PackedOption<Inst>,
    /// Whether it could do so after its e-graph too.
    pub folds_at_every_level: bool,
    /// Whether no other load lay between the two.
    pub is_next_to_user: bool,
}

/// What passes know about a block, or the loop that it heads. Copies inherit it.
#[derive(Clone, Copy, Default)]
pub(crate) struct BlockMarks {
    /// The input block that this is a copy of.
    pub original: PackedOption<Block>,
    /// For inlined code, its position in [`Log::inlined_blocks`].
    pub inlined: Option<NonZeroU32>,
    /// Whether the loop is the fallback for a faster one, and so not worth copying again.
    pub fallback: bool,
    /// What passes have made it for. Only reports read this.
    pub roles: Roles,
    /// Whether triage has found it not worth the passes' time.
    pub skipped: bool,
    /// A guard has shown that the loop runs at least this often.
    pub min_iterations: u32,
    /// How often the loop has been unswitched.
    pub unswitches: u8,
    /// How many transforms the function had seen once the last one within the loop was made.
    pub changed_at: u32,
    /// How often the loop has been peeled or versioned.
    pub peels: u8,
}

/// Everything that is allocated once and reused from function to function.
#[derive(Default)]
pub(crate) struct Tables {
    pub graph: Graph,
    pub aliases: AliasAnalysis,
    /// The numbers by which polls are found, which take loads from one address to be equal.
    pub guessed_numbering: Numbering,
    pub ssa: MemorySsa,
    pub walker: Walker,
    pub phi_web: PhiWeb<Holding>,
    pub structure: Arc<Structure>,
    pub inst_marks: SecondaryMap<Inst, InstMarks>,
    pub block_marks: SecondaryMap<Block, BlockMarks>,
    /// Blocks that may be unreachable.
    pub maybe_dead: Vec<Block>,
}

impl Tables {
    fn reset(&mut self, func: &Function, isa: &dyn TargetIsa) {
        self.graph.compute(func);
        self.aliases.reset(isa.pointer_type());
        self.walker.reset(func);
        self.maybe_dead.clear();
        let dead = func
            .layout
            .blocks()
            .filter(|&b| !self.graph.is_reachable(b));
        self.maybe_dead.extend(dead);
    }
}

/// Which analyses are up to date.
#[derive(Default)]
pub(crate) struct Validity {
    pub structure: bool,
    pub provenance: bool,
    pub polls: bool,
    pub structure_builds: usize,
    pub ssa: bool,
}

/// A function, its analyses, and the edits that keep them valid.
///
/// [`Optimizer::edit`](crate::Optimizer::edit) lends one to a pass of your own.
pub struct Context<'a> {
    pub(crate) func: &'a mut Function,
    isa: &'a dyn TargetIsa,
    promises: &'a Promises,
    pub(crate) tables: &'a mut Tables,
    pub(crate) valid: Validity,
    pub(crate) log: Log,
    /// The current pass has seen the outcome of this many transforms, and need not look again at a
    /// loop that no later one has changed.
    pub(crate) seen_transforms: Option<usize>,
    /// How many edits have been made.
    pub(crate) edits: usize,
    pub(crate) budget: Budget,
    /// The values that stand in for all others of their type once the budget is overdrawn.
    pub(crate) placeholders: Vec<(Type, Value)>,
    /// See [`Options::staleness_limit`](crate::Options::staleness_limit).
    pub(crate) staleness_limit: u32,
    /// Whether straight-line code may stand for several iterations, which count towards that limit.
    pub(crate) has_unrolled_fully: bool,
    /// Whether regions mean the same in all functions of the batch, so that inlined code keeps them.
    pub(crate) keeps_regions: bool,
    /// The Spectre guards of the input.
    pub(crate) guards: Vec<Inst>,
    /// Loads of the input that Cranelift would merge with an earlier one, each with that one.
    pub(crate) repeats: Vec<[Inst; 2]>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        func: &'a mut Function,
        isa: &'a dyn TargetIsa,
        promises: &'a Promises,
        tables: &'a mut Tables,
    ) -> Self {
        tables.reset(func, isa);
        tables.inst_marks.clear();
        tables.block_marks.clear();
        Self {
            func,
            isa,
            promises,
            tables,
            valid: Validity::default(),
            log: Log::default(),
            seen_transforms: None,
            edits: 0,
            budget: Budget::default(),
            placeholders: Vec::new(),
            staleness_limit: 0,
            has_unrolled_fully: false,
            keeps_regions: false,
            guards: Vec::new(),
            repeats: Vec::new(),
        }
    }

    /// Starts the analyses afresh, after the function has been changed other than by an edit. The
    /// marks and the log are kept.
    pub(crate) fn restart(&mut self) {
        self.tables.reset(self.func, self.isa);
        self.valid = Validity::default();
        self.seen_transforms = None;
        self.budget = Budget::default();
        self.placeholders.clear();
    }

    /// The function.
    #[inline]
    pub fn func(&self) -> &Function {
        self.func
    }

    /// The target.
    pub fn isa(&self) -> &'a dyn TargetIsa {
        self.isa
    }

    /// What the embedder has promised.
    pub fn promises(&self) -> &'a Promises {
        self.promises
    }

    /// The edges, which are always up to date.
    #[inline]
    pub fn graph(&self) -> &Graph {
        &self.tables.graph
    }

    /// The value that `edge` passes to parameter `position`. See [`Graph::arg`].
    #[inline]
    pub fn arg(&self, edge: Edge, position: usize) -> Option<Value> {
        self.graph().arg(self.func, edge, position)
    }

    /// What `inst` does.
    #[inline]
    pub fn effect(&self, inst: Inst) -> Effect<'_> {
        self.tables.aliases.effects.of(self.func, inst)
    }

    /// `inst`, if it is a load or store that is neither volatile nor otherwise a barrier.
    #[inline]
    pub fn access(&self, inst: Inst) -> Option<Access> {
        self.tables.aliases.effects.access(self.func, inst)
    }

    /// Whether `inst` may change which memory is mapped, or synchronise with another thread.
    #[inline]
    pub fn is_barrier(&self, inst: Inst) -> bool {
        self.tables.aliases.effects.is_barrier(self.func, inst)
    }

    /// Whether triage has found `block` not worth the passes' time.
    #[inline]
    pub(crate) fn skips(&self, block: Block) -> bool {
        self.tables.block_marks[block].skipped
    }

    /// Whether the current pass has seen `block` before, and no transform has since changed its loop.
    pub(crate) fn is_settled(&self, structure: &Structure, block: Block) -> bool {
        let header = structure.loop_of(block).map(|lp| structure.header(lp));
        let marks = self.tables.block_marks[header.unwrap_or(block)];
        let is_peeled = header.is_none() && marks.original.is_some();
        !is_peeled && (self.seen_transforms).is_some_and(|seen| marks.changed_at as usize <= seen)
    }

    /// The blocks that are not skipped, in a preorder of the dominator tree.
    pub(crate) fn dominator_preorder(&mut self) -> Vec<Block> {
        let mut blocks = self.structure().dominator_preorder();
        blocks.retain(|&block| !self.skips(block));
        blocks
    }

    /// Whether a register can stand in for the bytes that `access` touches.
    pub fn can_replace(&self, access: &Access) -> bool {
        access.is_transparent(self.isa.endianness()) && !self.is_poll(access.inst)
    }

    /// Whether `inst` is a poll: a load or call through which another thread may stop a loop. A
    /// poll must not be moved or removed.
    #[inline]
    pub fn is_poll(&self, inst: Inst) -> bool {
        self.tables.inst_marks[inst].poll
    }

    /// Whether `block` is marked cold or ends in a trap.
    pub fn is_cold(&self, block: Block) -> bool {
        self.func.layout.is_cold(block) || ir::ends_in_trap(self.func, block)
    }

    /// Whether work may run on paths that did not ask for it. Wasmtime forbids that when it
    /// meters fuel, through a setting that early releases of Cranelift 0.135 lack.
    pub fn may_speculate(&self) -> bool {
        let mut flags = self.isa.flags().iter();
        !flags.any(|flag| flag.name == "enable_licm" && flag.as_bool() == Some(false))
    }

    /// Dominators and loops. After an edit to the edges this analyses the whole function again, so
    /// take it once, ahead of a pass's edits.
    pub fn structure(&mut self) -> Arc<Structure> {
        self.update_structure();
        self.tables.structure.clone()
    }

    #[inline]
    fn update_structure(&mut self) {
        if !core::mem::replace(&mut self.valid.structure, true) {
            self.valid.structure_builds += 1;
            if Arc::strong_count(&self.tables.structure) > 1 {
                self.tables.structure = Arc::default();
            }
            let structure = Arc::get_mut(&mut self.tables.structure);
            structure.expect("no snapshot is out").compute(self.func);
        }
    }

    /// The alias analysis.
    #[inline]
    pub fn aliases(&mut self) -> &AliasAnalysis {
        if !self.valid.provenance {
            self.update_provenance();
        }
        &self.tables.aliases
    }

    /// Finds anew which object each pointer was computed from. A pass must call this if it lets the
    /// address of a slot escape, or makes an old value or access stand for more than it did, as
    /// merging two blocks into one does. After other edits it only regains precision.
    pub fn trace_pointers(&mut self) {
        self.forget_pointers();
        self.update_provenance();
    }

    /// As [`Self::trace_pointers`], but not until the next query.
    pub(crate) fn forget_pointers(&mut self) {
        self.valid.provenance = false;
        self.tables.aliases.forget_pointers();
    }

    fn update_provenance(&mut self) {
        self.valid.provenance = true;
        let Tables { aliases, graph, .. } = &mut *self.tables;
        if aliases.trace_pointers(self.func, graph, &self.promises.params) {
            self.tables.walker.forget();
        }
    }

    /// The number of `value`.
    #[inline]
    pub fn number(&mut self, value: Value) -> Linear {
        self.tables.aliases.numbering.number(self.func, value)
    }

    /// The number of the address that `access` touches.
    pub fn address(&mut self, access: &Access) -> Linear {
        self.tables.aliases.numbering.address(self.func, access)
    }

    /// The bytes that `access` touches.
    pub fn location(&mut self, access: &Access) -> Location {
        self.aliases();
        self.tables.aliases.location(self.func, access)
    }

    /// The bytes from `pointer` on that the call `inst` touches: `size` of them, if that is known.
    pub(crate) fn span(&mut self, inst: Inst, pointer: Value, size: Option<u32>) -> Location {
        self.aliases();
        self.tables.aliases.span(self.func, inst, pointer, size)
    }

    /// Says that the pass makes loads that copy none of the input's. Any of them may be a poll, so
    /// polls are found again before the next pass that needs them.
    pub(crate) fn note_new_loads(&mut self) {
        self.valid.polls = false;
    }

    /// The bytes that `access` touches, with what the entry test of a loop around it has proved.
    /// That is fit for walks from the access, and for queries about one execution of that loop.
    pub(crate) fn scoped_location(&mut self, access: &Access) -> Location {
        let location = self.location(access);
        let Some(scope) = self.tables.aliases.scope(access.inst) else {
            return location;
        };
        self.update_structure();
        let (structure, block) = (&self.tables.structure, ir::block_of(self.func, access.inst));
        let lp = structure.loop_headed_by(scope.header);
        Location {
            scope: lp
                .filter(|&lp| structure.contains(lp, block))
                .map(|_| scope),
            ..location
        }
    }

    /// Records what the test ahead of the loop of `header` and `blocks` has proved: within one
    /// execution of it, only stores of its own group overlap an access of a group but zero.
    pub(crate) fn record_scopes(
        &mut self,
        header: Block,
        blocks: &[Block],
        groups: &[(Inst, u16)],
    ) {
        // The groups of an earlier test cannot be compared with these.
        for inst in ir::insts_of(self.func, blocks) {
            self.tables.aliases.clear_scope(inst);
        }
        for &(inst, group) in groups {
            if let Some(access) = self.access(inst) {
                self.tables.aliases.set_scope(&access, header, group);
            }
        }
        self.tables.walker.forget();
    }

    /// Whether `inst` may change what a load of `location` yields.
    pub fn may_write(&mut self, inst: Inst, location: &Location) -> bool {
        self.aliases();
        self.tables.aliases.may_write(self.func, inst, location)
    }

    /// Whether `inst` may read `location`.
    pub fn may_read(&mut self, inst: Inst, location: &Location) -> bool {
        self.aliases();
        self.tables.aliases.may_read(self.func, inst, location)
    }

    /// Whether no other thread can touch `location`.
    pub fn is_unshared(&mut self, location: &Location) -> bool {
        self.promises.unshared.contains(location.region)
            || self.aliases().is_private(location.object)
    }

    /// Whether it shows, after a trap, what `location` holds.
    pub fn is_seen_by_traps(&mut self, location: &Location) -> bool {
        !self.promises.traps_are_fatal && !self.aliases().is_private(location.object)
    }

    /// MemorySSA, which is built on first use and from then on only updated.
    #[inline]
    pub fn memory(&mut self) -> &MemorySsa {
        let Tables {
            ssa,
            graph,
            aliases,
            ..
        } = &mut *self.tables;
        if !core::mem::replace(&mut self.valid.ssa, true) {
            ssa.build(self.func, graph, &aliases.effects);
        }
        ssa.settle(self.func, graph, &aliases.effects);
        ssa
    }

    /// The state that the use or def `inst` sees.
    pub fn state_before(&mut self, inst: Inst) -> State {
        self.memory();
        self.tables.ssa.state_before(self.func, inst)
    }

    /// The state that the use or def `inst` leaves.
    pub fn state_after(&mut self, inst: Inst) -> State {
        self.memory();
        self.tables.ssa.state_after(self.func, inst)
    }

    /// All the analyses, up to date and borrowed together, and the caching walker.
    #[inline]
    pub fn query(&mut self) -> (Query<'_>, &mut Walker) {
        self.update_structure();
        self.aliases();
        self.memory();
        let tables = &mut *self.tables;
        let query = Query {
            func: self.func,
            graph: &tables.graph,
            structure: &tables.structure,
            ssa: &tables.ssa,
            aliases: &mut tables.aliases,
        };
        (query, &mut tables.walker)
    }

    /// The clobber of `location`, seen from `state`. See [`Walker`].
    pub fn clobber(&mut self, state: State, location: Location) -> State {
        let (mut query, walker) = self.query();
        walker.clobber(&mut query, state, location)
    }

    /// Whether `location` holds in the state `now` what it did in `since`, which dominates that.
    #[inline]
    pub(crate) fn is_unchanged(&mut self, since: State, now: State, location: Location) -> bool {
        since == now || {
            let (mut query, walker) = self.query();
            walker.is_unchanged(&mut query, since, now, location)
        }
    }

    /// The clobber of the bytes that `access` touches, seen from just before it.
    pub fn clobber_of(&mut self, access: &Access) -> State {
        let (state, location) = (self.state_before(access.inst), self.scoped_location(access));
        self.clobber(state, location)
    }

    /// The name at the start of `edge` for what is `location` at its end, widened if it has none.
    pub fn translate(&mut self, location: Location, edge: Edge) -> Location {
        self.update_structure();
        let tables = &mut *self.tables;
        (tables.aliases).translate(self.func, &tables.structure, location, edge)
    }

    /// Checks the edges and MemorySSA against a fresh analysis.
    pub fn verify_memory(&mut self) -> Result<(), String> {
        self.memory();
        let Tables {
            ssa,
            graph,
            aliases,
            ..
        } = &*self.tables;
        memssa::verify(self.func, graph, &aliases.effects, ssa)
    }

    /// Checks what edits keep besides MemorySSA: the function's size, and the branch arguments.
    pub(crate) fn verify_counts(&self) -> Result<(), String> {
        let func = self.func();
        for (edge, _) in func.layout.blocks().flat_map(|b| self.graph().edges(b)) {
            let mut args = edge.args(func).into_iter().enumerate();
            let resolve = |value| func.dfg.resolve_aliases(value);
            if args.any(|(at, arg)| self.arg(edge, at) != arg.as_value().map(resolve)) {
                return Err(format!("the arguments of {edge:?} are out of date"));
            }
        }
        let (size, charged) = (budget::size_of(func, &func.layout), self.budget.size());
        match size == charged {
            true => Ok(()),
            false => Err(format!("the size is {size}, but edits charged {charged}")),
        }
    }

    /// The edge from `from` to `to`; the first, if there are several.
    pub fn edge_between(&self, from: Block, to: Block) -> Option<Edge> {
        let mut edges = self.graph().edges(from);
        edges
            .find(|&(_, target)| target == to)
            .map(|(edge, _)| edge)
    }
}
