//! Advice in words, as tables and as `advice.csv`.

use itertools::{Itertools, chain};

use super::format::{self, bytes, capitalised, counted, list};
use super::table::{Kind, Table, Tone};
use super::{csv, verdicts};
use crate::analysis::advice::{Advice, BadDay, Basis, COSTS, Standing};
use crate::results::advice::Effort;
use crate::results::{Metric, Unit};

const HEADINGS: [&str; COSTS.len()] = ["Steady memory", "Gateways' part", "Processes", "Fds", "CPU", "p99"];

pub fn percent(share: f64) -> String {
    format::value((100.0 * share).round() + 0.0, Unit::Percent)
}

/// The recommendation in one line.
pub fn headline(advice: &Advice) -> String {
    match advice.candidates().next() {
        Some(best) => {
            format!("Recommended: {}, which saves {} of the memory.", best.alternative.name, percent(best.saving))
        }
        None => "Leave it as it is: no safe alternative saves enough memory to matter.".to_owned(),
    }
}

fn memory(standing: &Standing) -> String {
    let figure = bytes(standing.memory());
    if standing.basis == Basis::Predicted { format!("a predicted {figure}") } else { figure }
}

pub fn paragraphs(advice: &Advice) -> Vec<String> {
    let Some(current) = &advice.current else { return Vec::new() };
    let today = format!("Today {} needs {} once it has run for hours", advice.question.design, memory(current));
    let Some(best) = advice.candidates().next() else {
        let nearest = advice
            .alternatives
            .iter()
            .find(|it| !it.is_ruled_out())
            .map(|it| format!(" The best safe alternative, {}, needs {}.", it.alternative.name, memory(it)));
        return chain([format!("{today}.{}", nearest.unwrap_or_default())], ruled_out(advice)).collect();
    };
    let with_gateways = if best.costs.contains_key(&COSTS[1]) { ", the gateways included" } else { "" };
    let recommendation = format!(
        "{today}. {}: that takes it to {}{with_gateways}. It means changing {}, and gives up {}.",
        capitalised(&best.alternative.steps.join("; and ")),
        memory(best),
        best.alternative.effort,
        best.alternative.gives_up.join("; and "),
    );
    let first = advice.best_setting().filter(|_| best.alternative.effort > Effort::BrokerSetting).map(|it| {
        let (steps, saving) = (list(&it.alternative.steps), percent(it.saving));
        format!("Do this first, since it changes no code: {steps}. That alone saves {saving}, for {}.", memory(it))
    });
    let equals =
        advice.candidates().skip(1).filter(|it| it.rank == best.rank).map(|it| &it.alternative.name).collect_vec();
    let equals = (!equals.is_empty())
        .then(|| format!("{} cannot be told from {} within the noise.", list(equals), best.alternative.name));
    let others = Some(chain(equals, ruled_out(advice)).join(" ")).filter(|text| !text.is_empty());
    chain!([recommendation], first, others).collect()
}

/// Only those that would otherwise have been the best are worth a sentence.
fn ruled_out(advice: &Advice) -> Option<String> {
    let bar = advice.candidates().next().map_or(0.0, |best| best.saving);
    let tempting = advice.alternatives.iter().filter(|it| it.is_ruled_out() && it.worthwhile && it.saving > bar);
    let sentence = |it: &Standing| {
        format!("{} would save {}. {}", it.alternative.name, percent(it.saving), objection(it).unwrap_or_default())
    };
    Some(tempting.map(sentence).join(" ")).filter(|text| !text.is_empty())
}

/// Why it is not recommended, whatever it saves.
pub fn objection(standing: &Standing) -> Option<String> {
    let loss =
        standing.alternative.loses.as_ref().map(|which| format!("it loses messages that are kept today, {which}."));
    loss.or(standing.failures.first().map(verdicts::cause)).map(|why| format!("Not recommended: {why}"))
}

/// What the advice rests on, and what it could not measure.
pub fn doubts(advice: &Advice) -> Vec<String> {
    let (question, current) = (advice.question, advice.current.as_ref());
    let failing = current.and_then(|it| it.failures.first()).map(|it| format!("As it is, {}", verdicts::cause(it)));
    let growing = current
        .filter(|it| it.backlog_grows)
        .map(|_| "The backlog keeps growing, and that is in none of these figures.".to_owned());
    let unmeasured = advice.unmeasured.iter().filter(|_| current.is_some()).map(|(name, run)| {
        format!(
            "{name} was not measured{}.",
            run.map(|run| format!(": {}", run.reasons.join("; "))).unwrap_or_default()
        )
    });
    let assumed = (!question.assumptions.is_empty()).then(|| {
        let values = counted(question.assumptions.len() as u64, "value");
        let keys = question.assumptions.iter().filter_map(|it| it.split_once(':')).map(|(key, _)| key).unique();
        format!("{values} could not be read from the broker, and the answer rests on them. Check {}.", list(keys))
    });
    chain!(failing, growing, assumed, question.notes.clone(), unmeasured).collect()
}

pub fn tone(advice: &Advice, standing: &Standing) -> Tone {
    match standing.rank {
        0 => Tone::Headline,
        _ if advice.recommended == Some(&standing.alternative.name) => Tone::Good,
        _ if standing.is_ruled_out() => Tone::Doubtful,
        _ => Tone::Plain,
    }
}

pub fn tables(advice: &Advice) -> Vec<Table> {
    let mut assumptions = Table::new("What was assumed", [("Key", Kind::Text), ("Why", Kind::Text)]);
    for assumption in &advice.question.assumptions {
        let (key, why) = assumption.split_once(": ").unwrap_or(("", assumption));
        assumptions.push(Tone::Plain, key, [why.to_owned()]);
    }
    [ranking(advice), prices(advice), bad_day(advice), assumptions].into_iter().filter_map(Table::filled).collect()
}

fn ranking(advice: &Advice) -> Table {
    let costs =
        COSTS.iter().zip(HEADINGS).filter(|(metric, _)| advice.standings().any(|it| it.costs.contains_key(*metric)));
    let costs: Vec<(&Metric, &str)> = costs.collect();
    let mut table = Table::labelled("What each costs", ["Alternative"])
        .with(Kind::Figure, chain(["Rank", "Saving"], costs.iter().map(|(_, heading)| *heading)))
        .with(Kind::Text, ["From"]);
    for standing in advice.standings() {
        let shared = advice.standings().filter(|it| it.rank == standing.rank).count() > 1;
        let place = match standing.rank {
            0 => [String::new(), String::new()],
            _ if standing.is_ruled_out() => ["out".to_owned(), percent(standing.saving)],
            rank => [format!("{}{rank}", if shared { "=" } else { "" }), percent(standing.saving)],
        };
        let figures =
            costs.iter().map(|(metric, _)| format::optional(standing.costs.get(*metric).copied(), metric.unit()));
        table.push(
            tone(advice, standing),
            &standing.alternative.name,
            chain!(place, figures, [standing.basis.to_string()]),
        );
    }
    table.note("Memory, fds and CPU include any gateways, and CPU is of one core. Ranks marked = are within the noise of one another.");
    if advice.standings().any(|it| it.basis == Basis::Predicted) {
        table.note("A prediction is a line through two smaller runs, and its p99 is that of the larger.");
    }
    table
}

fn prices(advice: &Advice) -> Table {
    let mut table =
        Table::labelled("What each asks for", ["Alternative"]).with(Kind::Text, ["Change", "What to do", "Gives up"]);
    for standing @ Standing { alternative, .. } in &advice.alternatives {
        let gives_up =
            chain([format!("{}.", capitalised(&alternative.gives_up.join("; ")))], objection(standing)).join(" ");
        let cells = [alternative.effort.to_string(), capitalised(&alternative.steps.join("; ")), gives_up];
        table.push(tone(advice, standing), &alternative.name, cells);
    }
    table
}

fn bad_day(advice: &Advice) -> Table {
    let mut table = Table::labelled("On a bad day", ["Alternative"])
        .with(Kind::Figure, ["The others' p99", "Dropped for absent clients"]);
    for (standing, day) in advice.standings().filter_map(|it| Some((it, it.bad_day?))) {
        let BadDay { others_p99_ms, messages_for_absent: all, dropped_for_absent: dropped } = day;
        let p99 = others_p99_ms.map(|p99_ms| format::value(p99_ms, Unit::Milliseconds));
        table.push_measured(
            Tone::Plain,
            &standing.alternative.name,
            [p99, (all > 0.0).then(|| format!("{dropped} of {all}"))],
        );
    }
    table.note("A small run in which one client takes 250 ms for each message, and one remote client in ten is away.");
    table
}

pub fn csv(advice: &Advice) -> Vec<u8> {
    let mut records = vec![csv::header(&["rank", "alternative", "metric", "unit", "value"])];
    for standing in advice.standings() {
        let Standing { rank, alternative, costs, bad_day, .. } = standing;
        let mut push = |metric: &str, unit: Unit, value: Option<f64>| {
            let labels = [rank.to_string(), csv::text(&alternative.name), metric.to_owned(), unit.to_string()];
            records.extend(value.map(|_| chain(labels, [csv::number(value)]).collect()));
        };
        costs.iter().for_each(|(metric, value)| push(&metric.to_string(), metric.unit(), Some(*value)));
        let of_broker = standing.memory() - costs.get(&COSTS[1]).unwrap_or(&0.0);
        push(&Metric::STEADY_MEMORY.to_string(), Unit::Bytes, Some(of_broker));
        push("advice.saving_percent", Unit::Percent, Some(100.0 * standing.saving));
        let recommended = advice.recommended.map_or(*rank == 0, |name| name == alternative.name);
        let flags = [
            ("recommended", recommended),
            ("ruled_out", standing.is_ruled_out()),
            ("predicted", standing.basis == Basis::Predicted),
        ];
        flags.into_iter().for_each(|(name, flag)| push(&format!("advice.{name}"), Unit::Count, Some(flag.into())));
        push("bad_day.others_p99_ms", Unit::Milliseconds, bad_day.and_then(|day| day.others_p99_ms));
        push("bad_day.dropped_for_absent", Unit::Count, bad_day.map(|day| day.dropped_for_absent));
    }
    csv::encode(records)
}
