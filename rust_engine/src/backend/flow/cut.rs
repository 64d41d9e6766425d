//! A span of a flow as a flow of its own, so that a back end compiles a region just as it does a whole graph.

use super::{Flow, Kind};

pub struct Piece {
    pub flow: Flow,
    /// The nodes of the whole that its inputs and its results stand for.
    pub live_in: Vec<u32>,
    pub live_out: Vec<u32>,
}

impl Flow {
    /// The spans that end before each of these computed nodes, or with the flow. The last has the flow's results.
    pub fn cut(&self, ends: impl Iterator<Item = u32>) -> impl Iterator<Item = Piece> {
        let mut last_reader = vec![0; self.len()];
        self.computed().for_each(|node| self.args(node).iter().for_each(|&arg| last_reader[arg as usize] = node));
        self.results.iter().for_each(|&node| last_reader[node as usize] = u32::MAX);
        let (mut renamed, mut start) = (vec![0; self.len()], 0);
        ends.map(move |end| {
            let span = std::mem::replace(&mut start, end)..end;
            let is_own = |node: u32| span.contains(&node) && !matches!(self.kind(node), Kind::Input | Kind::Constant);
            let live_out = if end as usize == self.len() {
                self.results.clone()
            } else {
                span.clone().filter(|&node| is_own(node) && last_reader[node as usize] >= end).collect()
            };
            let read = self.computed_in(span.clone()).flat_map(|node| self.args(node)).chain(&live_out);
            let mut live_in: Vec<u32> = read.copied().filter(|&node| !is_own(node)).collect();
            live_in.sort_unstable();
            live_in.dedup();
            let constants: Vec<u32> = live_in.extract_if(.., |node| self.kind(*node) == Kind::Constant).collect();

            let mut flow = Flow { n_forward: u32::MAX, ..Flow::of_inputs(live_in.len(), span.len(), 2 * span.len()) };
            live_in.iter().zip(0..).for_each(|(&node, input)| renamed[node as usize] = input);
            for node in constants {
                renamed[node as usize] = flow.constant_for(self.constant(node).expect("it is a constant"));
            }
            for node in self.computed_in(span.clone()) {
                let first = flow.push(self.kind(node), self.args(node).iter().map(|&arg| renamed[arg as usize]));
                renamed[node as usize..].iter_mut().zip(first..flow.len() as u32).for_each(|(name, new)| *name = new);
                if node >= self.n_forward {
                    flow.n_forward = flow.n_forward.min(first);
                }
            }
            flow.results = live_out.iter().map(|&node| renamed[node as usize]).collect();
            Piece { flow, live_in, live_out }
        })
    }
}
