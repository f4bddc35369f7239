//! A straight line through cost against clients, and how far to trust it beyond the sizes measured.
//!
//! Three points say next to nothing about their own scatter, so the interval starts from the noise that a gauge is
//! known to have, widens if the points scatter more, and adds an allowance for curvature that grows with distance.

use schemars::JsonSchema;
use serde::Serialize;

/// Standard deviations on each side of a prediction.
const COVERAGE: f64 = 2.0;
/// The known noise counts as this many residuals.
const PRIOR_RESIDUALS: f64 = 3.0;
/// A size closer to the line than this share of its value is on it, however quiet the gauge.
const NEGLIGIBLE_BEND: f64 = 0.01;

/// What is known of a gauge before it is measured.
#[derive(Debug, Clone, Copy)]
pub struct Noise {
    /// The standard deviation between runs, as a share of the value.
    pub relative: f64,
    /// The standard deviation between runs that even a small value has.
    pub floor: f64,
    /// The share by which the cost of a client may change each time that the clients double.
    pub drift: f64,
    /// The share by which every point may be off in the same direction, because it is an estimate.
    pub bias: f64,
}

impl Noise {
    pub fn deviation(self, value: f64) -> f64 {
        (self.relative * value).hypot(self.floor)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
pub struct Point {
    pub clients: f64,
    pub value: f64,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, JsonSchema)]
pub struct Prediction {
    pub predicted: f64,
    pub low: f64,
    pub high: f64,
}

#[derive(Debug, Clone)]
pub struct Fit {
    points: Vec<Point>,
    /// The mean of the repeats at each size, smallest size first.
    sizes: Vec<Point>,
    centre: Point,
    /// The sum of squares of the sizes about their mean.
    leverage: f64,
    slope: f64,
    noise: Noise,
}

impl Fit {
    /// Least squares. Absent without points; points of one size give their mean.
    pub fn through(mut points: Vec<Point>, noise: Noise) -> Option<Self> {
        points.sort_by(|a, b| a.clients.total_cmp(&b.clients));
        let centre = (!points.is_empty()).then(|| centre_of(&points))?;
        let sizes: Vec<_> = points.chunk_by(|a, b| a.clients == b.clients).map(centre_of).collect();
        let moment = |of: &dyn Fn(&Point) -> f64| points.iter().map(|p| (p.clients - centre.clients) * of(p)).sum();
        let leverage = if sizes.len() > 1 { moment(&|p| p.clients - centre.clients) } else { f64::INFINITY };
        let slope = moment(&|p| p.value - centre.value) / leverage;
        Some(Self { points, sizes, centre, leverage, slope, noise })
    }

    pub fn points(&self) -> &[Point] {
        &self.points
    }

    pub fn sizes(&self) -> usize {
        self.sizes.len()
    }

    /// What one more client costs: 0 where the rise cannot be told from noise, and never less.
    pub fn per_client(&self) -> f64 {
        let error = self.propagated(|point| (point.clients - self.centre.clients) / self.leverage);
        if self.slope > error { self.slope } else { 0.0 }
    }

    /// Some size lies further from the line than noise explains.
    pub fn bent(&self) -> bool {
        self.sizes.iter().any(|size| {
            let explained = (COVERAGE * self.noise.deviation(size.value)).max(NEGLIGIBLE_BEND * size.value);
            self.residual(size).abs() > explained
        })
    }

    pub fn at(&self, clients: f64) -> Prediction {
        let offset = clients - self.centre.clients;
        let predicted = (self.centre.value + self.per_client() * offset).max(0.0);
        let weight = |point: &Point| {
            1.0 / self.points.len() as f64 + offset * (point.clients - self.centre.clients) / self.leverage
        };
        let noise = COVERAGE * self.scatter() * self.propagated(weight).hypot(self.noise.deviation(predicted));
        let doublings = (clients / self.largest().clients).log2().max(0.0);
        let margin = noise + self.per_client() * clients * self.noise.drift * doublings;
        let margin = margin.hypot(self.noise.bias * predicted);

        // A rise too small to be sure of, and a bend, might both go on.
        let unsure = self.centre.value + self.slope.max(0.0) * offset;
        let curved = self.curve_at(clients).unwrap_or(predicted);
        // More clients never cost less, so beyond the largest size only that size's own noise reaches below it.
        let least = if clients > self.largest().clients {
            let known = self.largest().value.min(predicted);
            known - COVERAGE * self.scatter() * self.noise.deviation(known) * std::f64::consts::SQRT_2
        } else {
            0.0
        };
        Prediction {
            predicted,
            low: (predicted.min(unsure).min(curved) - margin).max(least).max(0.0),
            high: predicted.max(unsure).max(curved) + margin,
        }
    }

    /// The size at which the prediction reaches `limit`; absent if it never does.
    pub fn reaches(&self, limit: f64) -> Option<f64> {
        if self.at(0.0).predicted >= limit {
            return Some(0.0);
        }
        (self.per_client() > 0.0).then(|| self.centre.clients + (limit - self.centre.value) / self.per_client())
    }

    /// The size at which the top of the interval reaches `limit`; absent if the prediction never does.
    pub fn may_reach(&self, limit: f64) -> Option<f64> {
        let (mut below, mut above) = (0.0, self.reaches(limit)?);
        while above - below > 0.5 + above * 1e-9 {
            let middle = f64::midpoint(below, above);
            if self.at(middle).high < limit { below = middle } else { above = middle }
        }
        Some(below)
    }

    fn largest(&self) -> Point {
        self.sizes[self.sizes.len() - 1]
    }

    fn residual(&self, point: &Point) -> f64 {
        point.value - self.centre.value - self.slope * (point.clients - self.centre.clients)
    }

    /// The standard deviation that known noise gives a weighted sum of the points.
    fn propagated(&self, weight: impl Fn(&Point) -> f64) -> f64 {
        self.points.iter().map(|point| (weight(point) * self.noise.deviation(point.value)).powi(2)).sum::<f64>().sqrt()
    }

    /// How many times the known noise these points show. Never below 1: a few points can line up by luck.
    fn scatter(&self) -> f64 {
        let squares =
            self.points.iter().map(|point| (self.residual(point) / self.noise.deviation(point.value)).powi(2));
        let freedom = (self.points.len() - self.sizes.len().min(2)) as f64;
        ((PRIOR_RESIDUALS + squares.sum::<f64>()) / (PRIOR_RESIDUALS + freedom)).sqrt().max(1.0)
    }

    /// Where the points are bent: the parabola through the smallest, middle and largest size.
    fn curve_at(&self, clients: f64) -> Option<f64> {
        self.bent().then(|| {
            let (a, b, c) = (self.sizes[0], self.sizes[self.sizes.len() / 2], self.largest());
            let slope = |from: Point, to: Point| (to.value - from.value) / (to.clients - from.clients);
            let curvature = (slope(b, c) - slope(a, b)) / (c.clients - a.clients);
            a.value + (clients - a.clients) * (slope(a, b) + curvature * (clients - b.clients))
        })
    }
}

fn centre_of(points: &[Point]) -> Point {
    let mean = |of: fn(&Point) -> f64| points.iter().map(of).sum::<f64>() / points.len() as f64;
    Point { clients: mean(|point| point.clients), value: mean(|point| point.value) }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use rand::{SeedableRng, rngs::StdRng};
    use rand_distr::{Distribution, Normal};

    use super::*;

    const NOISE: Noise = Noise { relative: 0.02, floor: 5.0, drift: 0.05, bias: 0.0 };
    const SIZES: [f64; 3] = [500.0, 1000.0, 2000.0];

    fn fit(sizes: &[f64], mut cost: impl FnMut(f64) -> f64) -> Fit {
        Fit::through(sizes.iter().map(|&clients| Point { clients, value: cost(clients) }).collect(), NOISE).unwrap()
    }

    fn holds(prediction: Prediction, value: f64) -> bool {
        (prediction.low..=prediction.high).contains(&value)
    }

    #[test]
    fn the_line_is_that_of_anscombes_first_data_set() {
        let x = [10.0, 8.0, 13.0, 9.0, 11.0, 14.0, 6.0, 4.0, 12.0, 7.0, 5.0];
        let y = [8.04, 6.95, 7.58, 8.81, 8.33, 9.96, 7.24, 4.26, 10.84, 4.82, 5.68];
        let points = x.into_iter().zip(y).map(|(clients, value)| Point { clients, value }).collect();
        let fit = Fit::through(points, Noise { floor: 1.2, ..NOISE }).unwrap();
        assert!((fit.per_client() - 0.5).abs() < 0.001);
        assert!((fit.at(0.0).predicted - 3.0).abs() < 0.001);
    }

    #[test]
    fn a_line_that_overshoots_by_a_tenth_still_holds_the_truth_in_a_useful_interval() {
        let prediction = fit(&SIZES, |clients| 135.0 + 0.18 * clients).at(6000.0);
        assert!(holds(prediction, prediction.predicted / 1.1), "{prediction:?}");
        assert!(prediction.high < prediction.predicted * 1.2, "{prediction:?}");
    }

    #[test]
    fn intervals_hold_95_in_100_noisy_runs_of_a_gently_curved_cost() {
        let mut rng = StdRng::seed_from_u64(1);
        let unit = Normal::new(0.0, 1.0).unwrap();
        for exponent in [0.95, 1.0, 1.05] {
            let mut measure = |clients: f64| {
                let truth = 135.0 + 340.0 * (clients / 2000.0).powf(exponent);
                truth + unit.sample(&mut rng) * (0.02 * truth).hypot(5.0)
            };
            let held = (0..1000).filter(|_| holds(fit(&SIZES, &mut measure).at(6000.0), measure(6000.0))).count();
            assert!(held >= 950, "{held} of 1000 at exponent {exponent}");
        }
    }

    #[test]
    fn a_square_law_is_called_bent_and_stays_inside_the_interval() {
        let cost = |clients: f64| 100.0 + clients * clients / 4000.0;
        let fit = fit(&SIZES, cost);
        assert!(fit.bent());
        assert!(holds(fit.at(6000.0), cost(6000.0)));
    }

    #[test]
    fn a_cost_that_falls_by_chance_is_predicted_level_and_reaches_no_limit() {
        let fit = fit(&SIZES, |clients| 147.0 - clients * 0.006);
        assert!((fit.at(1e6).predicted - 140.0).abs() < 1e-9);
        assert!(fit.at(1e6).low > 100.0);
        assert_eq!(fit.reaches(1000.0), None);
        assert_eq!(fit.reaches(100.0), Some(0.0));
    }

    #[test]
    fn scattered_repeats_widen_the_interval() {
        let sizes = [500.0, 500.0, 1000.0, 1000.0, 2000.0, 2000.0];
        let width = |mut error: f64| {
            let scattered = fit(&sizes, |clients| {
                error = -error;
                200.0 + 0.2 * clients + error
            });
            assert!(!scattered.bent());
            scattered.at(2000.0).high - scattered.at(2000.0).low
        };
        assert!(width(50.0) > 3.0 * width(0.0));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn an_exact_line_is_recovered(base in 0.0..500.0, each in 0.1..50.0, target in 1.0..1e6) {
            let fit = fit(&SIZES, |clients| base + each * clients);
            let truth: f64 = base + each * target;
            prop_assert!(!fit.bent());
            prop_assert!((fit.at(target).predicted / truth - 1.0).abs() < 1e-6);
            prop_assert!((fit.reaches(truth).unwrap() / target - 1.0).abs() < 1e-6);
            prop_assert!(fit.may_reach(truth).unwrap() <= target);
        }

        #[test]
        fn the_interval_widens_faster_than_the_prediction_grows(each in 0.1..50.0, near in 2000.0..1e5) {
            let fit = fit(&SIZES, |clients| 100.0 + each * clients);
            let share = |clients| fit.at(clients).high / fit.at(clients).predicted;
            prop_assert!(share(near * 2.0) > share(near));
        }

        #[test]
        fn any_points_in_any_order_give_the_same_ordered_finite_interval(
            points in prop::collection::vec((1..20_u32, 0.0..1e9), 1..12),
            target in 0.0..1e7,
        ) {
            let points = points.into_iter().map(|(size, value)| Point { clients: f64::from(size * 100), value });
            let Prediction { predicted, low, high } = Fit::through(points.clone().collect(), NOISE).unwrap().at(target);
            prop_assert!(0.0 <= low && low <= predicted && predicted < high && high.is_finite());
            let reversed = Fit::through(points.rev().collect(), NOISE).unwrap().at(target);
            prop_assert!((reversed.high / high - 1.0).abs() < 1e-6);
        }
    }
}
