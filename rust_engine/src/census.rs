//! How often each rewrite and each kind of instruction has occurred in this process.
//!
//! The differential tests fail if one never does, since they then say nothing about it. Nothing is counted unless
//! `verify::is_on`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::backend::flow::Kind;
use crate::backend::verify;
use crate::ir::op::Op;

macro_rules! events {
    ($($stage:literal: $($event:ident)*;)*) => {
        #[derive(Clone, Copy, Debug)]
        #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
        pub enum Event { $($($event,)*)* }

        const EVENTS: &[(&str, Event)] = &[$($(($stage, Event::$event),)*)*];
    };
}

events! {
    "simplify": Pruned Evaluated UnitDropped LoneTerm KnownBranch Squared CubedOrFourth Reciprocal Merged NormUnguarded
        FusedIntoSum FusedMinuend FusedSubtrahend;
    "flow": SelfDifference ConstantAdjoint ConstantDivisor Held Probed GuardedSlope NestedGate JoinedGates
        Extreme GuardedExtreme;
    "zeros": LikelyZero LastingZero;
    "batch": Add Sub Mul MulAdd ScaleAdd Affine Polynomial Splat SquareTile RowTile ColumnTile ConstantSquareTile
        ConstantRowTile ConstantColumnTile;
    "wide": Broadcast HalfGather Gather Across SharedByTwo SharedByThree SharedByFour Along Products Sums LoneSoftmax
        LoneLogsumexp Transposed Straddling Regathered;
    "narrow": Load Move Store Addition Subtraction Product FusedProduct WindowMoved FarOffset RowInRegisters
        RowInMemory;
    "again": WithGuards AsWritten NormAtOrigin OutOfRange AlongAnAxis AlongAllInputs;
}

#[derive(Clone, Copy)]
pub enum Backend {
    Batch,
    Wide,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Narrow,
}

const BACKENDS: [&str; 3] = ["batch", "wide", "narrow"];
/// The events, and then for each back end and op its `Apply` and its `Pullback`.
static COUNTS: [AtomicU64; EVENTS.len() + BACKENDS.len() * 2 * Op::ALL.len()] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
pub fn count(event: Event) {
    if verify::is_on() {
        COUNTS[event as usize].fetch_add(1, Relaxed);
    }
}

fn counter(backend: usize, kind: Kind) -> &'static AtomicU64 {
    let (Kind::Apply(op) | Kind::Pullback(op)) = kind else { unreachable!("only ops are counted by their kind") };
    &COUNTS[EVENTS.len() + 2 * (backend * Op::ALL.len() + op as usize) + usize::from(kind == Kind::Pullback(op))]
}

pub fn count_op(backend: Backend, kind: Kind) {
    counter(backend as usize, kind).fetch_add(1, Relaxed);
}

/// Each count by its name, which starts with its stage.
pub fn census() -> Vec<(String, u64)> {
    let events = EVENTS.iter().map(|&(stage, event)| (format!("{stage}: {event:?}"), &COUNTS[event as usize]));
    let applied = Op::ALL.iter().filter(|op| op.is_applied()).map(|&op| Kind::Apply(op));
    let kinds: Vec<Kind> = applied.chain([Op::Pow, Op::Maximum, Op::Minimum].map(Kind::Pullback)).collect();
    let ops = BACKENDS.iter().enumerate().flat_map(|(backend, stage)| {
        kinds.iter().map(move |&kind| (format!("{stage}: {kind:?}"), counter(backend, kind)))
    });
    events.chain(ops).map(|(name, count)| (name, count.load(Relaxed))).collect()
}
