//! How often each rewrite and each kind of instruction has occurred in this process.
//!
//! The differential tests fail if one never occurs, since they then say nothing about it. Nothing is counted unless
//! `verify::is_on`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::backend::flow::Kind;
use crate::backend::verify;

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
    "flow": SelfDifference SelfQuotient ConstantAdjoint ConstantDivisor Probed GuardedSlope NestedGate GuardShared JoinedGates
        WeightPassedOn ProductPassedOn SquareDoubled SharedReciprocal ForwardReciprocal LeftToProbe SignCarried BothSigns
        ExtremeAlone SharedAngle;
    "strips": Strips EarlyPiece EarlyProduct;
    "sparse": PathsMerged ScaleApplied FactorsApart SoftmaxInTwoSums;
    "zeros": LikelyZero LastingZero NeverZero;
    "batch": ByRows Add Sub Mul MulAdd ScaleAdd Affine Polynomial Splat Tile4x2 Tile4x1 Tile2x2
        ConstantTile4x2 ConstantTile2x4 ConstantTile4x1 ConstantTile2x2 ConstantTile1x4;
    "wide": Broadcast HalfGather Gather Pad Across Fixed Row WeightedRow Tile WeightedTile Total Totals Products Sums
        LoneSoftmax LoneLogsumexp LoneExtreme Reversed Transposed Straddling Regathered TermsSorted RowsSorted Filled Deferred PastForgotten Irregular;
    "narrow": Load Move Store Addition Subtraction Product FusedProduct FusedOverFactor FusedWithMemory
        FusedDifference Quotient Root Extreme Comparison Blend Masking Bitwise WindowMoved FarOffset RowInRegisters
        RowInMemory Exported Imported LaterSegment;
    "packed": Spread;
    "avx512": BroadcastOperand;
    "hoist": OfData OfInputs Linearised Summed LeftToWhole;
    "again": WithGuards AsWritten NormAtOrigin OutOfRange AlongAnAxis AlongAllInputs;
}

#[derive(Clone, Copy)]
pub enum Backend {
    Batch,
    Wide,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Narrow,
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
    Packed,
}

const BACKENDS: [&str; 4] = ["batch", "wide", "narrow", "packed"];
/// The events, and then for each back end a count for each `Kind::code`.
static COUNTS: [AtomicU64; EVENTS.len() + BACKENDS.len() * Kind::CODES] = [const { AtomicU64::new(0) }; _];

#[inline(always)]
pub fn count(event: Event) {
    if verify::is_on() {
        COUNTS[event as usize].fetch_add(1, Relaxed);
    }
}

fn counter(backend: usize, kind: Kind) -> &'static AtomicU64 {
    &COUNTS[EVENTS.len() + backend * Kind::CODES + kind.code()]
}

pub fn count_op(backend: Backend, kind: Kind) {
    if verify::is_on() {
        counter(backend as usize, kind).fetch_add(1, Relaxed);
    }
}

/// Each count by its name, which starts with its stage.
pub fn census() -> Vec<(String, u64)> {
    let events = EVENTS.iter().map(|&(stage, event)| (format!("{stage}: {event:?}"), &COUNTS[event as usize]));
    let ops = BACKENDS.iter().enumerate().flat_map(|(backend, stage)| {
        Kind::of_ops().map(move |kind| (format!("{stage}: {kind:?}"), counter(backend, kind)))
    });
    events.chain(ops).map(|(name, count)| (name, count.load(Relaxed))).collect()
}
