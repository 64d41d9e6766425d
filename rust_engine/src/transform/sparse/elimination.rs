//! Vertex elimination: each edge into a vertex is joined to each edge out of it, and the vertex goes.

use std::iter::successors;

use rustc_hash::FxHashMap;

use super::slope::Slope;
use crate::ir::builder::Builder;

/// The end of a list.
const NONE: u32 = u32::MAX;
const IN: usize = 0;
const OUT: usize = 1;

#[derive(Clone, Copy)]
struct Vertex {
    /// The newest edge of each list. Those to a vertex that is gone stay in it, and are not counted in the degree.
    newest: [u32; 2],
    degree: [u32; 2],
    is_gone: bool,
}

struct Edge {
    /// Its source, which an `IN` list looks for, and its target.
    ends: [u32; 2],
    next: [u32; 2],
    /// The newest of the parallel paths that it stands for.
    path: u32,
}

/// Vertices are numbered: inputs, inner ones, outputs. Every edge leads to a higher number.
pub struct Paths {
    vertices: Vec<Vertex>,
    edges: Vec<Edge>,
    by_ends: FxHashMap<(u32, u32), u32>,
    /// Each path's slope, and the next path of the same edge.
    paths: Vec<(Slope, u32)>,
    /// The inner vertices that are left.
    inner: Vec<u32>,
    scratch: (Vec<Slope>, Vec<[u32; 2]>),
}

const LONE: Vertex = Vertex { newest: [NONE; 2], degree: [0; 2], is_gone: false };

impl Paths {
    pub fn new(n_inputs: usize, room: usize) -> Paths {
        let (edges, paths, inner, scratch) = Default::default();
        let by_ends = FxHashMap::with_capacity_and_hasher(room, Default::default());
        Paths { vertices: vec![LONE; n_inputs], edges, by_ends, paths, inner, scratch }
    }

    pub fn n_edges(&self) -> usize {
        self.edges.len()
    }

    pub fn n_vertices(&self) -> usize {
        self.vertices.len()
    }

    /// A new inner vertex, unless no slope reaches it.
    pub fn vertex(&mut self, edges: impl IntoIterator<Item = (Option<u32>, Slope)>) -> Option<u32> {
        let new = self.vertices.len() as u32;
        self.vertices.push(LONE);
        for (source, slope) in edges {
            source.filter(|_| !slope.is_zero()).inspect(|&source| self.join(source, new, slope));
        }
        (self.vertices[new as usize].degree[IN] > 0).then_some(new).inspect(|&new| self.inner.push(new))
    }

    /// Adds the outputs, and returns the first.
    pub fn end(&mut self, sources: impl Iterator<Item = Option<u32>>) -> u32 {
        let (first, n_inner) = (self.vertices.len() as u32, self.inner.len());
        sources.for_each(|source| _ = self.vertex([(source, Slope::UNIT)]));
        self.inner.truncate(n_inner);
        first
    }

    fn join(&mut self, source: u32, target: u32, slope: Slope) {
        let edge = *self.by_ends.entry((source, target)).or_insert_with(|| {
            let new = self.edges.len() as u32;
            let next = [(target, IN), (source, OUT)].map(|(vertex, side)| {
                let vertex = &mut self.vertices[vertex as usize];
                vertex.degree[side] += 1;
                std::mem::replace(&mut vertex.newest[side], new)
            });
            self.edges.push(Edge { ends: [source, target], next, path: NONE });
            new
        });
        let newest = &mut self.edges[edge as usize].path;
        if !self.paths.get_mut(*newest as usize).is_some_and(|(path, _)| path.absorbs(slope)) {
            self.paths.push((slope, *newest));
            *newest = self.paths.len() as u32 - 1;
        }
    }

    /// The edges on one side of a vertex, each with its other end.
    fn neighbours(&self, vertex: u32, side: usize) -> impl Iterator<Item = (u32, u32)> {
        let some = |edge: u32| (edge != NONE).then_some(edge);
        successors(some(self.vertices[vertex as usize].newest[side]), move |&edge| {
            some(self.edges[edge as usize].next[side])
        })
        .map(move |edge| (edge, self.edges[edge as usize].ends[side]))
        .filter(|&(_, other)| !self.vertices[other as usize].is_gone)
    }

    pub fn targets(&self, vertex: u32) -> impl Iterator<Item = u32> {
        let is_gone = self.vertices[vertex as usize].is_gone;
        self.neighbours(vertex, OUT).take_while(move |_| !is_gone).map(|(_, target)| target)
    }

    fn total(&mut self, builder: &mut Builder, edge: u32) -> Slope {
        let (slopes, terms) = &mut self.scratch;
        let first = self.paths.get(self.edges[edge as usize].path as usize);
        slopes.clear();
        slopes.extend(successors(first, |&&(_, next)| self.paths.get(next as usize)).map(|&(slope, _)| slope));
        Slope::total(builder, slopes, terms)
    }

    /// The slope of an edge, which must exist.
    pub fn slope(&mut self, builder: &mut Builder, source: u32, target: u32) -> Slope {
        self.total(builder, self.by_ends[&(source, target)])
    }

    /// Removes inner vertices while a `budget` of products lasts. Returns whether all are gone.
    ///
    /// A vertex costs its edges in times its edges out. Sweeps back and forth take those under a limit, which doubles.
    /// That is close to Markowitz's order, needs no queue, and treats like parts of the graph alike, as vectors want.
    pub fn eliminate(&mut self, builder: &mut Builder, mut budget: usize) -> bool {
        let (mut left, mut sides) = (std::mem::take(&mut self.inner), [Vec::new(), Vec::new()]);
        for limit in (0..128).map(|sweep| 1 << (sweep / 2)) {
            left.reverse();
            left.retain(|&vertex| {
                let cost: usize = self.vertices[vertex as usize].degree.iter().map(|&n| n as usize).product();
                let stays = cost > budget.min(limit);
                if !stays {
                    budget -= cost;
                    self.remove(builder, vertex, &mut sides);
                }
                stays
            });
            if left.is_empty() || limit / 4 > budget {
                break;
            }
        }
        left.is_empty()
    }

    fn remove(&mut self, builder: &mut Builder, vertex: u32, sides: &mut [Vec<(u32, u32, Slope)>; 2]) {
        for (side, found) in sides.iter_mut().enumerate() {
            found.clear();
            found.extend(self.neighbours(vertex, side).map(|(edge, other)| (edge, other, Slope::ZERO)));
            for (edge, other, slope) in found {
                self.vertices[*other as usize].degree[1 - side] -= 1;
                *slope = self.total(builder, *edge);
            }
        }
        self.vertices[vertex as usize].is_gone = true;
        for &(_, target, later) in &sides[OUT] {
            for &(_, source, earlier) in &sides[IN] {
                self.join(source, target, later.after(builder, earlier));
            }
        }
    }
}
