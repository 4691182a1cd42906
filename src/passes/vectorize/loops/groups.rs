//! Gathers the streams of a loop into the units in which vectors access memory.
//!
//! ```text
//! x[2*i], x[2*i + 1], x[2*i + 2]      one window, since they keep close together
//! x[2*i], x[2*i + 1]                  one group, since they lie within one step
//! ```
//!
//! A window has one pointer, and is kept within one page at a time. A group is loaded or stored at
//! once. The accesses of a group to one address, such as the stores of two arms, are a *cell*.

use super::iteration::{Iteration, Stream};
use crate::context::Context;
use crate::ir::Linear;
use crate::passes::vectorize::{flags_agree, graph::Node, may_fault};
use crate::remark::{Reason, Refusal};
use alloc::vec::Vec;
use smallvec::{SmallVec, smallvec};

/// How far apart the streams of a window may be, unless they move further than that.
const MAX_WIDTH: i64 = 64;

/// Narrower stores have too many lanes to make one by one.
const MIN_DIVERTED: u32 = 4;

pub(super) struct Window {
    /// The stream with the lowest address, which is `start`.
    pub leader: usize,
    pub start: Linear,
    pub step: i64,
    /// How many bytes one iteration's accesses span.
    pub width: i64,
    /// Whether all its bytes can be read, in every iteration that the loop might reach.
    pub is_dereferenceable: bool,
}

pub(super) struct Cell {
    /// From the start of the window.
    pub offset: i64,
    /// In the order of the body.
    pub streams: SmallVec<[usize; 2]>,
    /// What the last of its stores that runs stores.
    pub stored: Option<Node>,
}

pub(super) struct Group {
    pub window: usize,
    pub is_store: bool,
    /// By offset.
    pub cells: SmallVec<[Cell; 2]>,
    /// The stream that comes first in the body.
    pub first: usize,
    /// The lanes that make the accesses, unless all do.
    pub mask: Option<Node>,
    pub masking: Masking,
}

/// What a vector does if only some of its lanes make an access.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Masking {
    /// It leaves those iterations to the scalar loop.
    GivesUp,
    /// All lanes load.
    Speculates,
    /// Each lane stores by itself, and those that should not store to a scratch slot instead.
    Diverts,
}

impl Group {
    pub fn streams(&self) -> impl Iterator<Item = usize> + '_ {
        self.cells
            .iter()
            .flat_map(|cell| cell.streams.iter().copied())
    }

    /// The mask on which all lanes must agree.
    pub fn guard(&self) -> Option<Node> {
        self.mask.filter(|_| self.masking == Masking::GivesUp)
    }

    pub fn is_speculated(&self) -> bool {
        self.masking == Masking::Speculates
    }
}

pub(super) struct Groups {
    pub windows: Vec<Window>,
    /// In the order in which vectors access them.
    pub groups: Vec<Group>,
}

impl Groups {
    pub fn of(
        cx: &mut Context,
        iteration: &mut Iteration,
        is_dereferenceable: impl Fn(&mut Context, &Window) -> bool,
    ) -> Result<Self, Refusal> {
        let mut this = Self {
            windows: Vec::new(),
            groups: Vec::new(),
        };
        let mut sorted: Vec<_> = (0..iteration.streams.len()).collect();
        sorted.sort_by_key(|&index| {
            let stream = &iteration.streams[index];
            (stream.step, stream.start, index)
        });
        let mut cells = Vec::<(usize, Cell)>::new();
        for index in sorted {
            let (window, offset) = this.window_for(index, &iteration.streams[index]);
            let is_own = |(own, cell): &&mut (usize, Cell)| {
                (*own, cell.offset) == (window, offset)
                    && are_alike(&iteration.streams, cell.streams[0], index)
            };
            match cells.iter_mut().find(is_own) {
                Some((_, cell)) => cell.streams.push(index),
                None => {
                    let (streams, stored) = (smallvec![index], None);
                    cells.push((
                        window,
                        Cell {
                            offset,
                            streams,
                            stored,
                        },
                    ));
                }
            }
        }
        for window in &mut this.windows {
            window.is_dereferenceable = is_dereferenceable(cx, window);
        }
        for (window, cell) in cells {
            this.add(iteration, window, cell)?;
        }
        this.speculate(cx);
        this.divert(cx, &iteration.streams);
        Ok(this)
    }

    /// The window of `stream`, which lies above all those before it, and its offset there.
    fn window_for(&mut self, index: usize, stream: &Stream) -> (usize, i64) {
        let (size, count) = (i64::from(stream.access.size()), self.windows.len());
        if let Some(last) = self.windows.last_mut()
            && (last.start.base, last.step) == (stream.start.base, stream.step)
            && let Some(offset) = stream.start.offset.checked_sub(last.start.offset)
            && (offset == 0
                || stream.step != 0 && offset <= MAX_WIDTH.max(stream.step.abs()) - size)
        {
            last.width = last.width.max(offset + size);
            return (count - 1, offset);
        }
        self.windows.push(Window {
            leader: index,
            start: stream.start,
            step: stream.step,
            width: size,
            is_dereferenceable: false,
        });
        (count, 0)
    }

    fn add(
        &mut self,
        iteration: &mut Iteration,
        window: usize,
        mut cell: Cell,
    ) -> Result<(), Refusal> {
        let first = cell.streams[0];
        let (access, step) = (
            iteration.streams[first].access,
            self.windows[window].step.abs(),
        );
        let mut blocks = 0;
        for &index in &cell.streams {
            let Stream { block, stored, .. } = iteration.streams[index];
            blocks |= 1 << block;
            cell.stored = match (stored, cell.stored) {
                (Some(later), Some(earlier)) => {
                    let runs = iteration.runs(1 << block);
                    Some(iteration.graph.select(runs, later, earlier))
                }
                _ => stored,
            };
        }
        let mask =
            Some(iteration.runs(blocks)).filter(|&it| iteration.graph.as_constant(it) != Some(-1));
        let size = i64::from(access.size());
        if access.is_store && step != 0 && size > step {
            return Err(Reason::Dependence.because_of(access.inst));
        }
        let has_room = |group: &&mut Group| {
            let (lowest, highest) = (
                group.cells[0].offset,
                group.cells[group.cells.len() - 1].offset,
            );
            (group.window, group.mask) == (window, mask)
                && are_alike(&iteration.streams, group.first, first)
                && (highest + size..=lowest + step - size).contains(&cell.offset)
        };
        match self.groups.iter_mut().find(has_room) {
            Some(group) => {
                group.first = group.first.min(first);
                group.cells.push(cell);
            }
            None => self.groups.push(Group {
                window,
                is_store: access.is_store,
                cells: smallvec![cell],
                first,
                mask,
                masking: Masking::GivesUp,
            }),
        }
        Ok(())
    }

    /// Lets every lane make a conditional load that cannot fault where the others do not.
    fn speculate(&mut self, cx: &Context) {
        for index in 0..self.groups.len() {
            let group = &self.groups[index];
            if group.is_store || group.mask.is_none() {
                continue;
            }
            let is_certain = |other: &Group| other.window == group.window && other.mask.is_none();
            let is_safe =
                self.windows[group.window].is_dereferenceable || self.groups.iter().any(is_certain);
            if is_safe && cx.may_speculate() {
                self.groups[index].masking = Masking::Speculates;
            }
        }
    }

    /// Lets lanes store one by one where that cannot show. A fault in a later lane would find the
    /// other stores of the earlier ones missing.
    fn divert(&mut self, cx: &mut Context, streams: &[Stream]) {
        let stores = streams.iter().filter(|it| it.access.is_store).count();
        for group in self
            .groups
            .iter_mut()
            .filter(|it| it.is_store && it.mask.is_some())
        {
            let is_exact = stores == 1
                || group
                    .streams()
                    .all(|it| !may_fault(cx, &streams[it].access));
            if is_exact
                && group.cells.len() == 1
                && streams[group.first].access.size() >= MIN_DIVERTED
            {
                group.masking = Masking::Diverts;
            }
        }
    }

    /// Orders the groups: a load where the first of its streams is, and a store where the last is.
    /// If `loads_first`, all loads precede all stores.
    pub fn schedule(&mut self, loads_first: bool) {
        let windows = &self.windows;
        self.groups.sort_by_key(|group| match group.is_store {
            true if windows[group.window].step == 0 => (2, group.streams().max()),
            true => (u8::from(loads_first), group.streams().max()),
            false => (0, Some(group.first)),
        });
    }

    /// Whether `group` stores to one place again and again, so that only its last store counts.
    pub fn is_deferred(&self, group: &Group) -> bool {
        group.is_store && self.windows[group.window].step == 0
    }
}

/// Whether one access can do for both streams.
fn are_alike(streams: &[Stream], a: usize, b: usize) -> bool {
    let key = |index: usize| {
        let Stream { access, start, .. } = streams[index];
        // A load after a store to its address is not the load before it.
        let rewrites = |it: &&Stream| !access.is_store && it.access.is_store && it.start == start;
        let version = streams[..index].iter().filter(rewrites).count();
        (access.is_store, access.ty, version)
    };
    key(a) == key(b) && flags_agree(&streams[a].access, &streams[b].access)
}
