//! Stochastic gradient descent on embeddings, for any loss of a user's row, a liked item's row and a random item's.
//!
//! The loss is a [`Program`], so this loop holds no calculus. Threads update the item rows with no lock and no
//! barrier, as in Hogwild. Each owns a range of users, and they start an epoch on different groups of items, which
//! makes it rare for two to want one cache line.

mod random;
mod rows;

use crate::runtime::program::{Program, Rows};
use crate::runtime::threads::Crew;
use random::Random;
use rows::{Row, SharedRow};
pub use rows::{Sgd, WIDTH};

/// A minibatch is one block of the program, with an example in each lane of a vector, but no fewer than this.
const SMALLEST_MINIBATCH: usize = 16;
/// An example is ranked against an item of its own group, so a group must offer a choice.
const SMALLEST_GROUP: usize = 32;
/// With one group a thread, a thread that ends early would walk into another's. With two, there is one between them.
const GROUPS_A_THREAD: usize = 2;

#[derive(Clone, Copy)]
struct Example {
    /// Counted from the first user of its `Share`.
    user: u32,
    item: u32,
}

pub struct Trainer {
    items: Table,
    shares: Vec<Share>,
    /// Gives each epoch its seed.
    random: Random,
}

/// What one thread works on: a range of users, and their examples.
struct Share {
    /// Each thread has its own program, since they would contend for the workspaces of one.
    loss: Box<dyn Program<f32>>,
    users: Vec<Row>,
    examples: Vec<Example>,
    /// The examples in the order of this epoch, each with its item's row in place of the item.
    queue: Vec<Example>,
}

impl Trainer {
    /// `users` and `items` are the initial rows, `WIDTH` numbers each, and `pairs` has a user and an item for each
    /// example. `compile` is called once for each thread. The error says what is wrong.
    pub fn new(
        compile: impl Fn() -> Box<dyn Program<f32>>,
        users: &[f32],
        items: &[f32],
        pairs: &[[u32; 2]],
        threads: usize,
        seed: u64,
    ) -> Result<Trainer, String> {
        let ((users, []), (items, [])) = (users.as_chunks::<WIDTH>(), items.as_chunks::<WIDTH>()) else {
            return Err(format!("a row must have {WIDTH} numbers"));
        };
        if threads == 0 || pairs.is_empty() || items.len() > u32::MAX as usize {
            return Err("training needs a thread, an example, and fewer than 2^32 items".into());
        }
        let stray = |&&[user, item]: &&[u32; 2]| user as usize >= users.len() || item as usize >= items.len();
        if let Some([user, item]) = pairs.iter().find(stray) {
            return Err(format!("user {user} or item {item} is not among {} and {}", users.len(), items.len()));
        }

        let mut pairs = pairs.to_vec();
        pairs.sort_unstable();
        let (mut rest, mut first, mut shares) = (&pairs[..], 0, Vec::new());
        while !rest.is_empty() {
            // An equal part of the examples that are left, and on to the end of its last user.
            let last = rest[rest.len().div_ceil(threads - shares.len()) - 1][0];
            let own;
            (own, rest) = rest.split_at(rest.partition_point(|pair| pair[0] <= last));
            let end = if rest.is_empty() { users.len() } else { last as usize + 1 };
            let loss = compile();
            if loss.widths().point != 3 * WIDTH {
                return Err(format!("the loss must take three rows of {WIDTH}, not {} inputs", loss.widths().point));
            }
            let examples: Vec<_> =
                own.iter().map(|&[user, item]| Example { user: user - first as u32, item }).collect();
            let users = users[first..end].iter().copied().map(Row).collect();
            shares.push(Share { loss, users, queue: examples.clone(), examples });
            first = end;
        }
        let (rows, row_of) = (items.iter().map(SharedRow::new).collect(), (0..items.len() as u32).collect());
        Ok(Trainer { items: Table { rows, row_of, n_groups: 1 }, shares, random: Random::new(seed) })
    }

    /// Takes a step on each example, and returns their mean loss.
    pub fn epoch(&mut self, sgd: Sgd) -> f64 {
        let (threads, seed) = (self.shares.len(), self.random.bits());
        self.items.deal(threads, seed);
        let items = &self.items;
        let n_examples: usize = self.shares.iter().map(|share| share.examples.len()).sum();
        let mut losses = vec![0.0; threads];
        let pieces = self.shares.iter_mut().zip(&mut losses).enumerate();
        Crew::of(threads).share(pieces, |(k, (own, loss))| {
            let random = Random::new(seed.wrapping_add(1 + k as u64));
            *loss = own.epoch(items, k * items.n_groups / threads, random, sgd);
        });
        losses.iter().sum::<f64>() / n_examples as f64
    }

    /// The users' rows, one after another.
    pub fn users(&self) -> Vec<f32> {
        self.shares.iter().flat_map(|share| &share.users).flat_map(|row| row.0).collect()
    }

    /// The items' rows, one after another.
    pub fn items(&self) -> Vec<f32> {
        let Table { rows, row_of, .. } = &self.items;
        let mut all = vec![[0.0; WIDTH]; rows.len()];
        row_of.iter().zip(&mut all).for_each(|(&row, numbers)| rows[row as usize].read(numbers));
        all.into_flattened()
    }
}

/// The items' rows, in groups. A group's rows lie together, or a CPU's prefetcher would take another thread's.
struct Table {
    rows: Vec<SharedRow>,
    /// Each item's row.
    row_of: Vec<u32>,
    n_groups: usize,
}

impl Table {
    /// Deals the items at random into groups. As each epoch deals anew, any two items can meet.
    fn deal(&mut self, threads: usize, seed: u64) {
        let n = self.rows.len();
        self.n_groups = (n / SMALLEST_GROUP).clamp(1, if threads == 1 { 1 } else { GROUPS_A_THREAD * threads });
        if self.n_groups == 1 {
            return;
        }
        let mut items: Vec<u32> = (0..n as u32).collect();
        Random::new(seed).shuffle(&mut items);
        let mut numbers = [0.0; WIDTH];
        let moved = items.iter().enumerate().map(|(row, &item)| {
            self.rows[std::mem::replace(&mut self.row_of[item as usize], row as u32) as usize].read(&mut numbers);
            SharedRow::new(&numbers)
        });
        self.rows = moved.collect();
    }

    fn first_row(&self, group: usize) -> usize {
        (group * self.rows.len()).div_ceil(self.n_groups)
    }

    fn group_of(&self, row: u32) -> usize {
        row as usize * self.n_groups / self.rows.len()
    }
}

impl Share {
    /// Goes round the groups, and returns the sum of the losses.
    fn epoch(&mut self, table: &Table, first_group: usize, mut random: Random, sgd: Sgd) -> f64 {
        random.shuffle(&mut self.examples);
        let (items, starts) = (&table.rows, self.queue_by_group(table));

        let size = self.loss.block().max(SMALLEST_MINIBATCH);
        // A point of the loss is three rows: the user's, the liked item's and the other item's.
        let (mut points, mut grads) = (vec![[[0.0; WIDTH]; 3]; size], vec![[[0.0; WIDTH]; 3]; size]);
        let (mut others, mut losses, mut total) = (vec![0; size], vec![0.0; size], 0.0);
        for turn in 0..table.n_groups {
            let group = (first_group + turn) % table.n_groups;
            let (first, end) = (table.first_row(group), table.first_row(group + 1));
            for minibatch in self.queue[starts[group]..starts[group + 1]].chunks(size) {
                let n = minibatch.len();
                for ((example, other), point) in minibatch.iter().zip(&mut others).zip(&mut points) {
                    *other = first + random.below(end - first);
                    point[0] = self.users[example.user as usize].0;
                    items[example.item as usize].read(&mut point[1]);
                    items[*other].read(&mut point[2]);
                }
                let flat_grads = grads[..n].as_flattened_mut().as_flattened_mut();
                let rows = Rows { numbers: points[..n].as_flattened().as_flattened(), width: 3 * WIDTH };
                self.loss.run(n, &[rows], &mut losses[..n], flat_grads);
                for ((example, &other), grad) in minibatch.iter().zip(&others).zip(&grads) {
                    self.users[example.user as usize].descend(sgd, &grad[0]);
                    items[example.item as usize].descend(sgd, &grad[1]);
                    items[other].descend(sgd, &grad[2]);
                }
                total += f64::from(losses[..n].iter().sum::<f32>());
            }
        }
        total
    }

    /// A counting sort, which leaves each group shuffled. Returns where each group starts, and where the last ends.
    fn queue_by_group(&mut self, table: &Table) -> Vec<usize> {
        let groups: Vec<usize> = table.row_of.iter().map(|&row| table.group_of(row)).collect();
        let group = |example: &Example| groups[example.item as usize];
        let mut bounds = vec![0; table.n_groups + 1];
        self.examples.iter().for_each(|example| bounds[group(example)] += 1);
        for k in 1..bounds.len() {
            bounds[k] += bounds[k - 1];
        }
        for example in &self.examples {
            bounds[group(example)] -= 1;
            self.queue[bounds[group(example)]] = Example { item: table.row_of[example.item as usize], ..*example };
        }
        bounds
    }
}
