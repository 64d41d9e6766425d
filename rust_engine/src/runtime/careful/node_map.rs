//! A map from some of a graph's nodes to items. A series is large and few nodes need one, so only those are stored.

pub struct NodeMap<I> {
    /// For each node, one more than the position of its item, or 0.
    positions: Vec<u32>,
    items: Vec<I>,
}

impl<I> Default for NodeMap<I> {
    fn default() -> Self {
        NodeMap { positions: Vec::new(), items: Vec::new() }
    }
}

impl<I: Copy> NodeMap<I> {
    /// Starts anew, with no items.
    pub fn clear(&mut self, n_nodes: usize) {
        self.positions.clear();
        self.positions.resize(n_nodes, 0);
        self.items.clear();
    }

    #[inline(always)]
    pub fn get(&self, node: u32) -> Option<I> {
        self.items.get((self.positions[node as usize] as usize).wrapping_sub(1)).copied()
    }

    /// Gives the node `item`, or else `join` of the one that it has and `item`.
    #[inline(always)]
    pub fn put(&mut self, node: u32, item: I, join: impl FnOnce(I, I) -> I) {
        match self.items.get_mut((self.positions[node as usize] as usize).wrapping_sub(1)) {
            Some(old) => *old = join(*old, item),
            None => {
                self.items.push(item);
                self.positions[node as usize] = self.items.len() as u32;
            }
        }
    }
}
