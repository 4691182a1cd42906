//! Simplifies the description of the values, and finds the nodes that are left.

use super::values::{Node, Part, Parts, Source, Values};
use cranelift_codegen::ir::{Function, Type};
use smallvec::SmallVec;

/// What is left after this many rounds falls to the clean-up of block parameters.
const MAX_ROUNDS: usize = 4;

impl Values {
    pub(super) fn simplify(&mut self, func: &Function) {
        let mut order = core::mem::take(&mut self.asked);
        // What a node is made of was mostly asked for later.
        order.reverse();
        for _ in 0..MAX_ROUNDS {
            let mut changed = false;
            order.retain(|&index| {
                let mut node = core::mem::replace(&mut self.nodes[index as usize].0, Node::Unused);
                let same = match &mut node {
                    Node::Phi { args, .. } => self.simplify_phi(index, args),
                    Node::Join {
                        ty, size, parts, ..
                    } => self.simplify_join(func, *ty, *size, parts),
                    _ => None,
                };
                self.nodes[index as usize].0 = same.map_or(node, Node::Same);
                changed |= same.is_some();
                same.is_none()
            });
            if !changed {
                return;
            }
        }
    }

    /// What `source` has been found to equal.
    pub(super) fn resolve(&mut self, source: Source) -> Source {
        let mut root = source;
        while let Source::Node(index) = root
            && let Node::Same(next) = self.nodes[index as usize].0
        {
            root = next;
        }
        let mut passed = source;
        while let Source::Node(index) = passed
            && let Node::Same(next) = &mut self.nodes[index as usize].0
        {
            passed = core::mem::replace(next, root);
        }
        root
    }

    fn simplify_phi(&mut self, index: u32, args: &mut [Source]) -> Option<Source> {
        args.iter_mut().for_each(|arg| *arg = self.resolve(*arg));
        let mut others = args.iter().filter(|&&arg| arg != Source::Node(index));
        let first = *others.next()?;
        others.all(|&arg| arg == first).then_some(first)
    }

    fn simplify_join(
        &mut self,
        func: &Function,
        ty: Type,
        size: u32,
        parts: &mut Parts,
    ) -> Option<Source> {
        parts
            .iter_mut()
            .for_each(|part| *part = self.look_through(*part));
        parts.retain(|part| part.source != Source::Zero);
        parts.dedup_by(|next, kept| {
            let continues = next.source == kept.source
                && (next.skip, next.at) == (kept.skip + kept.size, kept.at + kept.size);
            kept.size += if continues { next.size } else { 0 };
            continues
        });
        match **parts {
            [] => Some(Source::Zero),
            [only]
                if (only.skip, only.size) == (0, size)
                    && self.type_of(func, only.source) == Some(ty) =>
            {
                Some(only.source)
            }
            _ => None,
        }
    }

    /// `part`, taken from what its source is made of if one part of that holds it all.
    fn look_through(&mut self, mut part: Part) -> Part {
        part.source = self.resolve(part.source);
        let Source::Node(index) = part.source else {
            return part;
        };
        let Node::Join { parts, .. } = &self.nodes[index as usize].0 else {
            return part;
        };
        let end = part.skip + part.size;
        match parts
            .iter()
            .find(|it| it.at < end && part.skip < it.at + it.size)
        {
            None => part.source = Source::Zero,
            Some(&inner) if inner.at <= part.skip && end <= inner.at + inner.size => {
                part.skip = inner.skip + part.skip - inner.at;
                part.source = self.resolve(inner.source);
            }
            Some(_) => {}
        }
        part
    }

    fn type_of(&self, func: &Function, source: Source) -> Option<Type> {
        match source {
            Source::Zero => None,
            Source::Value(value) => Some(func.dfg.value_type(value)),
            Source::Node(index) => match self.nodes[index as usize].0 {
                Node::Phi { ty, .. }
                | Node::Join { ty, .. }
                | Node::Load { ty, .. }
                | Node::Fill { ty, .. } => Some(ty),
                Node::Unused | Node::Same(_) => None,
            },
        }
    }

    /// Lists the nodes that the loads and writes need, and resolves all that refers to them.
    pub(super) fn find_live(&mut self) {
        let mut is_live = vec![false; self.nodes.len()];
        let mut need = |this: &mut Self, source: Source| {
            let source = this.resolve(source);
            if let Source::Node(index) = source
                && !core::mem::replace(&mut is_live[index as usize], true)
            {
                this.live.push(index);
            }
            source
        };
        for at in 0..self.loads.len() {
            self.loads[at].1 = need(self, self.loads[at].1);
        }
        for at in 0..self.writes.len() {
            self.writes[at].value = need(self, self.writes[at].value);
        }
        let mut done = 0;
        while let Some(&index) = self.live.get(done) {
            let mut node = core::mem::replace(&mut self.nodes[index as usize].0, Node::Unused);
            let sources: SmallVec<[&mut Source; 4]> = match &mut node {
                Node::Phi { args, .. } => args.iter_mut().collect(),
                Node::Join { parts, .. } => parts.iter_mut().map(|it| &mut it.source).collect(),
                _ => SmallVec::new(),
            };
            sources
                .into_iter()
                .for_each(|source| *source = need(self, *source));
            self.nodes[index as usize].0 = node;
            done += 1;
        }
    }

    /// Each node that is needed, after the index of the piece that it is charged to.
    pub(super) fn live(&self) -> impl Iterator<Item = (usize, &Node)> {
        let nodes = self.live.iter().map(|&index| &self.nodes[index as usize]);
        nodes.map(|(node, piece)| (*piece as usize, node))
    }

    /// About how much each thing that would be emitted adds to the function, after its piece.
    pub(super) fn growth(&self) -> impl Iterator<Item = (usize, usize)> {
        /// A part may take a shift, a mask and an `or`, with their constants.
        const PART: usize = 5;
        let nodes = self.live().map(|(piece, node)| match node {
            Node::Phi { args, .. } => (
                piece,
                args.len() + args.iter().filter(|&&it| it == Source::Zero).count(),
            ),
            Node::Join { parts, .. } => (piece, PART * parts.len()),
            _ => (piece, 2),
        });
        nodes.chain(self.writes.iter().map(|write| (write.piece as usize, 2)))
    }
}
