//! A line chart as inline SVG. Places are percentages and text is not scaled, so it is legible at any width.

use askama::Template;
use itertools::Itertools;

use super::axis::{Axis, Percent};

/// The stylesheet has this many looks for a line: a colour, a dash and a marker each.
pub const LOOKS: usize = 6;
/// A line keeps its least and greatest value in each of this many columns.
const COLUMNS: f64 = 300.0;

pub type Xy = (f64, f64);

#[derive(Template)]
#[template(path = "chart.html")]
pub struct Chart {
    pub title: String,
    pub x_title: String,
    pub x: Axis,
    pub y: Axis,
    pub lines: Vec<Line>,
    pub bands: Vec<Band>,
    pub rules: Vec<Rule>,
}

/// One series, in the axes' own units.
#[derive(Default)]
pub struct Line {
    /// Its entry in the legend. A line without one is a further repeat, and is drawn faintly.
    pub name: Option<String>,
    pub look: usize,
    pub tooltip: String,
    /// From left to right; `None` is a gap.
    pub points: Vec<Option<Xy>>,
    pub marks: Vec<Mark>,
    /// The outline of its interval.
    pub area: Vec<Xy>,
}

pub struct Mark {
    pub at: Xy,
    pub tooltip: String,
    pub hollow: bool,
    /// The ends of its whisker.
    pub interval: Option<(f64, f64)>,
}

/// A named stretch of the x axis. Every other one is shaded.
#[derive(Clone)]
pub struct Band {
    pub name: String,
    pub length: String,
    /// Times from its start, shown instead of its length where it is wide enough.
    pub ticks: Vec<(Percent, String)>,
    pub start: Percent,
    pub width: Percent,
}

/// A level to hold the lines against, such as a limit.
pub struct Rule {
    pub label: String,
    pub y: f64,
}

impl Mark {
    pub fn new(at: Xy, tooltip: String) -> Self {
        Self { at, tooltip, hollow: false, interval: None }
    }
}

impl Line {
    pub fn named(name: impl Into<String>, index: usize) -> Self {
        let name = name.into();
        Self { tooltip: name.clone(), name: Some(name), look: index % LOOKS, ..Self::default() }
    }

    /// Joins the marks, in their order.
    pub fn through(self, marks: Vec<Mark>) -> Self {
        Self { points: marks.iter().map(|mark| Some(mark.at)).collect(), marks, ..self }
    }

    /// Everything that the axes must reach.
    pub fn extent(&self) -> impl Iterator<Item = Xy> {
        let marks = self.marks.iter().map(|mark| mark.at);
        self.points.iter().flatten().chain(&self.area).copied().chain(marks)
    }
}

pub fn xs(lines: &[Line]) -> impl Iterator<Item = f64> {
    lines.iter().flat_map(Line::extent).map(|(x, _)| x)
}

pub fn ys(lines: &[Line]) -> impl Iterator<Item = f64> {
    lines.iter().flat_map(Line::extent).map(|(_, y)| y)
}

impl Band {
    fn middle(&self) -> Percent {
        Percent(self.start.0 + self.width.0 / 2.0)
    }

    /// Its length fits above it, even on a phone.
    fn roomy(&self) -> bool {
        self.width.0 >= 2.2 * self.length.chars().count() as f64
    }
}

impl Chart {
    /// Absent if there is nothing to draw.
    pub fn new(title: impl Into<String>, x_title: &str, x: Axis, y: Axis, mut lines: Vec<Line>) -> Option<Self> {
        lines.retain(|line| line.extent().next().is_some());
        let (title, x_title) = (title.into(), x_title.to_owned());
        (!lines.is_empty()).then_some(Self { title, x_title, x, y, lines, bands: Vec::new(), rules: Vec::new() })
    }

    fn across(&self, x: &f64) -> Percent {
        self.x.place(*x)
    }

    fn down(&self, y: &f64) -> Percent {
        self.y.place(*y).flipped()
    }

    fn stroke(&self, line: &Line) -> String {
        let stretch = |unbroken: &[Option<Xy>]| {
            let placed = unbroken.iter().flatten().map(|(x, y)| (self.across(x), self.down(y))).collect_vec();
            // A step of no length makes a lone reading show as a dot.
            polyline(extremes(&placed)) + "h0"
        };
        line.points.split(Option::is_none).filter(|points| !points.is_empty()).map(stretch).collect()
    }

    fn outline(&self, line: &Line) -> String {
        polyline(line.area.iter().map(|(x, y)| (self.across(x), self.down(y))))
    }
}

/// Through one point or more.
fn polyline(points: impl Iterator<Item = (Percent, Percent)>) -> String {
    format!("M{}", points.map(|(x, y)| format!("{x} {y}")).join(" "))
}

/// The lowest and highest point of each column, in their order, so that no spike is averaged away.
fn extremes(points: &[(Percent, Percent)]) -> impl Iterator<Item = (Percent, Percent)> {
    let column = |x: Percent| (x.0 * COLUMNS / 100.0).floor();
    points.chunk_by(move |a, b| column(a.0) == column(b.0)).flat_map(|points| {
        let by_height = |a: &usize, b: &usize| points[*a].1.0.total_cmp(&points[*b].1.0);
        let ends = [(0..points.len()).min_by(by_height), (0..points.len()).max_by(by_height)];
        (0..points.len()).filter(move |index| ends.contains(&Some(*index))).map(|index| points[index])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stroke(points: Vec<Option<Xy>>) -> String {
        let line = Line { points, ..Line::default() };
        let chart = Chart::new("", "", Axis::unlabelled(), Axis::unlabelled(), vec![line]).unwrap();
        chart.stroke(&chart.lines[0])
    }

    #[test]
    fn downsampling_keeps_a_spike_and_a_dip_of_one_sample() {
        let height = |index| [(12_345, 97.0), (12_346, 2.0)].iter().find(|(at, _)| *at == index).map_or(50.0, |p| p.1);
        let path = stroke((0..100_000).map(|index| Some((f64::from(index) / 1000.0, height(index)))).collect());
        let from_top: Vec<_> = path.split(' ').skip(1).step_by(2).collect();
        assert!(from_top.len() <= 600, "{} points", from_top.len());
        assert!(from_top.windows(2).any(|pair| pair == ["3", "98"]));
    }

    #[test]
    fn a_gap_is_not_bridged() {
        let points = vec![Some((0.0, 10.0)), Some((10.0, 20.0)), None, None, Some((40.0, 30.0))];
        assert_eq!(stroke(points), "M0 90 10 80h0M40 70h0");
    }
}
