//! A chart's axis: where a value lies along it, and its round, short tick labels.

use std::fmt;

use crate::results::Unit;

/// As many labels as fit across a phone.
const MOST_TICKS: usize = 5;

/// A place along an axis, from 0 to 100.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Percent(pub f64);

impl Percent {
    /// The same place, measured from the other end: SVG counts from the top.
    pub fn flipped(self) -> Self {
        Self(100.0 - self.0)
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", (self.0 * 100.0).round() / 100.0)
    }
}

pub struct Axis {
    low: f64,
    high: f64,
    logarithmic: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From zero to the first round figure at or above every value.
    pub fn linear(values: impl IntoIterator<Item = f64>, unit: Unit) -> Self {
        let largest = values.into_iter().filter(|value| *value > 0.0).reduce(f64::max).unwrap_or(1.0);
        let (scale, _) = magnitude(largest, unit);
        let least_step = largest / scale / MOST_TICKS as f64;
        let decade = 10_f64.powf(least_step.log10().floor());
        let round = [1.0, 2.0, 5.0].into_iter().find(|round| round * decade >= least_step).unwrap_or(10.0);
        let step = (round * decade * scale).max(if matches!(unit, Unit::Count | Unit::Bytes) { 1.0 } else { 0.0 });
        let steps = (largest / step).ceil();
        let ticks = (0..=steps as u32).map(|index| f64::from(index) * step).map(|at| (at, label(at, largest, unit)));
        Self { low: 0.0, high: steps * step, logarithmic: false, ticks: ticks.collect() }
    }

    /// Whole powers of ten around every positive value.
    pub fn logarithmic(values: impl IntoIterator<Item = f64>, unit: Unit) -> Self {
        let powers: Vec<_> = values.into_iter().filter(|value| *value > 0.0).map(f64::log10).collect();
        let low = powers.iter().copied().reduce(f64::min).unwrap_or(0.0).floor();
        let high = powers.iter().copied().fold(low + 1.0, f64::max).ceil();
        let decades = (low as i32..=high as i32).map(|power| 10_f64.powi(power));
        let within: &[f64] = if high - low > 1.0 { &[1.0] } else { &[1.0, 2.0, 5.0] };
        let ticks = decades.flat_map(|decade| within.iter().map(move |multiple| multiple * decade));
        let ticks = ticks.filter(|at| at.log10() < high + 0.1).map(|at| (at, label(at, at, unit)));
        Self { low, high, logarithmic: true, ticks: thinned(ticks.collect()) }
    }

    /// Evenly spaced places, numbered from 0, with `margin` places free at each end.
    pub fn places(labels: impl IntoIterator<Item: ToString>, margin: f64) -> Self {
        let ticks = Vec::from_iter(labels.into_iter().enumerate().map(|(index, it)| (index as f64, it.to_string())));
        let high = ticks.len().saturating_sub(1) as f64 + margin;
        Self { low: -margin, high, logarithmic: false, ticks: thinned(ticks) }
    }

    /// For values that are percentages of the axis already.
    pub fn unlabelled() -> Self {
        Self { low: 0.0, high: 100.0, logarithmic: false, ticks: Vec::new() }
    }

    /// A value off the axis is held at its end.
    pub fn place(&self, value: f64) -> Percent {
        let value = if self.logarithmic { value.max(0.0).log10() } else { value };
        Percent(((value - self.low) / (self.high - self.low) * 100.0).clamp(0.0, 100.0))
    }

    pub fn ticks(&self) -> impl Iterator<Item = (Percent, &str)> {
        self.ticks.iter().map(|(value, label)| (self.place(*value), label.as_str()))
    }
}

fn thinned(ticks: Vec<(f64, String)>) -> Vec<(f64, String)> {
    let stride = ticks.len().div_ceil(MOST_TICKS + 1).max(1);
    ticks.into_iter().step_by(stride).collect()
}

/// The multiple of the unit that suits a value, and its suffix.
fn magnitude(value: f64, unit: Unit) -> (f64, &'static str) {
    const KIB: f64 = 1024.0;
    let multiples: &[(f64, &str)] = match unit {
        Unit::Bytes => &[(1.0, " B"), (KIB, " KiB"), (KIB * KIB, " MiB"), (KIB * KIB * KIB, " GiB")],
        Unit::Count | Unit::PerSecond if value < 1e4 => &[(1.0, "")],
        Unit::Count | Unit::PerSecond => &[(1.0, ""), (1e3, "k"), (1e6, "M")],
        Unit::Microseconds => &[(1.0, " µs"), (1e3, " ms")],
        Unit::Milliseconds => &[(1.0, " ms"), (1e3, " s")],
        Unit::Seconds => &[(1e-3, " ms"), (1.0, " s")],
        Unit::Percent => &[(1.0, "%")],
        Unit::Ratio => &[(1.0, "×")],
    };
    *multiples.iter().rfind(|(scale, _)| *scale <= value).unwrap_or(&multiples[0])
}

/// A round value, in the multiple that suits `peer`.
fn label(value: f64, peer: f64, unit: Unit) -> String {
    let (scale, suffix) = magnitude(peer, unit);
    if value == 0.0 { "0".to_owned() } else { format!("{}{suffix}", (value / scale * 1e6).round() / 1e6) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> Vec<&str> {
        axis.ticks().map(|(_, label)| label).collect()
    }

    #[test]
    fn ticks_are_round_in_the_unit_that_they_are_read_in() {
        let mib = 1024.0 * 1024.0;
        assert_eq!(labels(&Axis::linear([1100.0 * mib], Unit::Bytes)), ["0", "0.5 GiB", "1 GiB", "1.5 GiB"]);
        assert_eq!(labels(&Axis::linear([66_408.0], Unit::Count)), ["0", "20k", "40k", "60k", "80k"]);
        assert_eq!(labels(&Axis::linear([0.0], Unit::Count)), ["0", "1"]);
    }

    #[test]
    fn a_log_axis_gives_each_decade_the_same_room_and_holds_zero_at_its_foot() {
        let axis = Axis::logarithmic([0.0, 0.3, 900.0], Unit::Milliseconds);
        assert_eq!(labels(&axis), ["0.1 ms", "1 ms", "10 ms", "100 ms", "1 s"]);
        assert_eq!([0.0, 1.0, 100.0].map(|value| axis.place(value).to_string()), ["0", "25", "75"]);
    }
}
