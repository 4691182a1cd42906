//! Follows an edge for as long as the way on is known.

use crate::cfg::{Edge, Structure};
use crate::context::Context;
use crate::ir::{self, Comparison, Test};
use crate::ranges::Ranges;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{Block, Opcode, Value, ValueDef};
use smallvec::SmallVec;

/// The most instructions and blocks that one path copies. Constants and jumps do not count.
const MAX_SIZE: u8 = 12;
const MAX_BLOCKS: usize = 6;

/// How many levels of arithmetic on the arguments are evaluated.
const MAX_DEPTH: u32 = 5;

/// Ranges are asked about the edges of a join that has at most this many.
const MAX_RANGE_EDGES: usize = 8;

/// Blocks that run one after the other.
#[derive(Default, PartialEq)]
pub(super) struct Path {
    pub blocks: SmallVec<[Block; 2]>,
    /// The edge by which each is left. The last may have none, and then keeps its branch.
    pub exits: SmallVec<[Edge; 2]>,
}

impl Path {
    /// Cuts the path where another has been threaded out of it, at its last branch before that.
    pub fn trim_to_intact(&mut self, cx: &Context) {
        let mut links = self.exits.iter().zip(&self.blocks[1..]);
        let broken = links.position(|(edge, &to)| edge.target(cx.func()) != to);
        if let Some(broken) = broken {
            self.truncate_to_branch(cx, broken + 1);
        }
    }

    fn truncate_to_branch(&mut self, cx: &Context, most: usize) {
        let branches = |edge: &Edge| cx.graph().succs(edge.from).len() > 1;
        let length = self.exits[..most].iter().rposition(branches);
        self.blocks.truncate(length.map_or(0, |last| last + 1));
        self.exits.truncate(self.blocks.len());
    }
}

pub(super) struct Planner {
    /// The targets of edges that lead back, in reducible cycles or not.
    headers: EntitySet<Block>,
    /// One more than each block's size, once known.
    sizes: SecondaryMap<Block, u8>,
    ranges: Option<Ranges>,
}

impl Planner {
    pub fn new(cx: &Context, order: &[Block], uses_ranges: bool) -> Self {
        let (mut passed, mut headers) = (EntitySet::new(), EntitySet::new());
        for &block in order {
            passed.insert(block);
            let succs = cx.graph().succs(block).iter().copied();
            headers.extend(succs.filter(|&succ| passed.contains(succ)));
        }
        Self {
            headers,
            sizes: SecondaryMap::new(),
            ranges: uses_ranges.then(Ranges::for_paths),
        }
    }

    /// Whether `block` is a small join. What is decided on a block's only edge is for `checks`.
    pub fn is_worth_trying(&mut self, cx: &Context, block: Block) -> bool {
        cx.graph().all_preds(block).len() > 1
            && !cx.graph().succs(block).is_empty()
            && !cx.is_cold(block)
            && self.size(cx, block) <= MAX_SIZE
    }

    fn size(&mut self, cx: &Context, block: Block) -> u8 {
        if self.sizes[block] == 0 {
            let opcodes = (cx.func().layout.block_insts(block)).map(|it| ir::opcode(cx.func(), it));
            let mut size = 0;
            for (count, opcode) in opcodes.enumerate() {
                size += match opcode {
                    _ if count > 4 * usize::from(MAX_SIZE) => MAX_SIZE + 1,
                    Opcode::Iconst | Opcode::StackAddr | Opcode::Jump => 0,
                    _ if opcode.is_call() => MAX_SIZE / 2,
                    _ => 1,
                };
                if size > MAX_SIZE {
                    break;
                }
            }
            self.sizes[block] = size + 1;
        }
        self.sizes[block] - 1
    }

    /// The path that `entry` is known to take, if it passes a branch.
    pub fn follow(&mut self, cx: &mut Context, entry: Edge) -> Option<Path> {
        let mut path = Path::default();
        let mut known = SmallVec::<[(Value, i64); 8]>::new();
        let (mut edge, mut size) = (entry, 0);
        while path.blocks.len() < MAX_BLOCKS {
            let block = edge.target(cx.func());
            size += self.size(cx, block);
            if size > MAX_SIZE || block == entry.from || path.blocks.contains(&block) {
                break;
            }
            // Further on, a header would give names that the path has used another meaning.
            if self.headers.contains(block) && !path.blocks.is_empty() {
                break;
            }
            pass_arguments(cx, edge, &mut known);
            let is_first = path.blocks.is_empty();
            let exit = exit_by_constants(cx, block, &known)
                .or_else(|| is_first.then(|| self.exit_by_ranges(cx, entry, block))?);
            let Some(exit) = exit else {
                if is_first && !self.headers.contains(block) && fuses(cx, entry, block) {
                    path.blocks.push(block);
                    return Some(path);
                }
                break;
            };
            path.blocks.push(block);
            path.exits.push(exit);
            edge = exit;
            // Without a constant to carry, the next branch has nothing to learn from this path.
            if known.is_empty() {
                break;
            }
        }
        path.truncate_to_branch(cx, path.exits.len());
        let (&first, &last) = (path.blocks.first()?, path.exits.last()?);
        let end = last.target(cx.func());
        let is_cycle = path.blocks.contains(&end);
        let enters_loop =
            self.headers.contains(first) && !leaves(&cx.structure(), first, &path, cx);
        (!is_cycle && !enters_loop).then_some(path)
    }

    fn exit_by_ranges(&mut self, cx: &mut Context, entry: Edge, block: Block) -> Option<Edge> {
        if cx.graph().all_preds(block).len() > MAX_RANGE_EDGES || self.headers.contains(block) {
            return None;
        }
        let test = Test::of(cx.func(), ir::terminator(cx.func(), block))?;
        let ranges = self.ranges.as_mut()?;
        if !is_familiar(cx, entry, test.condition) {
            return None;
        }
        let taken = ranges.decide_on_entry(cx, entry, test.condition)?;
        Some(Edge::new(block, (!taken).into()))
    }
}

/// Whether what `condition` compares, once `entry` has been taken, is a slot's address or has just
/// been tested. Nothing else is worth asking the range analysis about.
fn is_familiar(cx: &Context, entry: Edge, condition: Value) -> bool {
    let func = cx.func();
    let subject = Comparison::of(func, condition, true).lhs;
    let subject = match func.dfg.value_def(subject) {
        ValueDef::Param(owner, position) if owner == entry.target(func) => cx.arg(entry, position),
        _ => Some(subject),
    };
    let definition = subject.and_then(|it| ir::defining_inst(func, it));
    let edges = core::iter::successors(Some(entry), |edge| cx.graph().sole_pred(edge.from));
    let mut tests =
        (edges.take(MAX_BLOCKS)).filter_map(|it| Test::of(func, ir::terminator(func, it.from)));
    definition.is_some_and(|it| matches!(ir::opcode(func, it), Opcode::StackAddr | Opcode::Iconst))
        || tests.any(|test| {
            let earlier = Comparison::of(func, test.condition, true);
            subject == Some(test.condition)
                || subject == Some(earlier.lhs)
                || subject == earlier.rhs
        })
}

/// Whether the first branch of `path` leaves the loop that `header` heads.
fn leaves(structure: &Structure, header: Block, path: &Path, cx: &Context) -> bool {
    let branch = path
        .exits
        .iter()
        .find(|it| cx.graph().succs(it.from).len() > 1);
    let lp = structure.loop_headed_by(header);
    (lp.zip(branch)).is_some_and(|(lp, edge)| !structure.contains(lp, edge.target(cx.func())))
}

fn evaluate(cx: &Context, value: Value, known: &[(Value, i64)]) -> Option<i64> {
    let lookup = |param| known.iter().find(|it| it.0 == param).map(|it| it.1);
    match known {
        [] => ir::constant(cx.func(), value),
        _ => ir::evaluate(cx.func(), value, MAX_DEPTH, &lookup),
    }
}

/// Adds the parameters to which `edge` passes constants to `known`.
fn pass_arguments(cx: &Context, edge: Edge, known: &mut SmallVec<[(Value, i64); 8]>) {
    const MAX_KNOWN: usize = 32;
    let (func, before) = (cx.func(), known.len());
    let args = edge.call(func).args(&func.dfg.value_lists);
    for (arg, &param) in args.zip(func.dfg.block_params(edge.target(func))) {
        let bits = (arg.as_value()).and_then(|arg| evaluate(cx, arg, &known[..before]));
        known.extend(
            bits.filter(|_| known.len() < MAX_KNOWN)
                .map(|it| (param, it)),
        );
    }
}

fn exit_by_constants(cx: &Context, block: Block, known: &[(Value, i64)]) -> Option<Edge> {
    let (func, branch) = (cx.func(), ir::terminator(cx.func(), block));
    let tested = || evaluate(cx, func.dfg.inst_args(branch)[0], known);
    let index = match ir::opcode(func, branch) {
        Opcode::Jump => 0,
        Opcode::Brif => (tested()? == 0).into(),
        Opcode::BrTable => ir::table_edge(tested()?, cx.graph().succs(block).len()),
        _ => return None,
    };
    Some(Edge::new(block, index))
}

/// Whether `block` only branches on a comparison that `entry` passes to it. A copy of the branch can
/// test the processor's flags, where the join needs the result in a register.
fn fuses(cx: &Context, entry: Edge, block: Block) -> bool {
    let func = cx.func();
    let Some(test) = Test::of(func, ir::first_inst(func, block)) else {
        return false;
    };
    match func.dfg.value_def(test.condition) {
        ValueDef::Param(owner, position) if owner == block && test.survives_if.is_none() => {
            cx.ends_in_jump(entry.from)
                && (cx.arg(entry, position)).is_some_and(|arg| ir::is_boolean(func, arg))
        }
        _ => false,
    }
}
