//! `make bench`: queuecost against RabbitMQ PerfTest and mqttwrk, all measured from outside. Linux only.

mod bare_loop;
mod mqttwrk;
mod own_runs;
mod perftest;
mod sampler;
mod table;
mod tools;
mod trial;
mod workload;

use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use queuecost::broker::Installation;
use queuecost::error::{Context, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use mqttwrk::Mqttwrk;
use perftest::PerfTest;
use table::{Row, Target};
use tools::{Queuecost, Tool};
use trial::{Figures, Trial};
use workload::{Design, WORKLOADS, Workload};

#[derive(Parser)]
struct Args {
    /// Unset, all of them
    #[arg(value_parser = PossibleValuesParser::new(names()))]
    workloads: Vec<String>,
    /// Runs of each tool on each workload
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// The release of PerfTest to fetch with Maven
    #[arg(long, env = "PERFTEST_VERSION", default_value = "2.22.1")]
    perftest_version: String,
    /// The queuecost binary to measure
    #[arg(long, env = "QUEUECOST_BIN", default_value = env!("CARGO_BIN_EXE_queuecost"))]
    queuecost: std::path::PathBuf,
    /// Be the bare loop, on this broker
    #[arg(long, hide = true)]
    bare_loop: Option<String>,
    /// `cargo bench` passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn names() -> impl Iterator<Item = &'static str> {
    WORKLOADS.iter().map(|workload| workload.name).chain(own_runs::NAMES).chain([sampler::NAME])
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    match run(Args::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(args: Args) -> Result<()> {
    let wanted = |name: &str| args.workloads.is_empty() || args.workloads.iter().any(|chosen| chosen == name);
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).cannot("raise the open-file limit")?;
    let queuecost = Queuecost(args.queuecost.clone());
    let compared: Vec<_> = WORKLOADS.iter().filter(|workload| wanted(workload.name)).collect();
    if let Some(url) = &args.bare_loop {
        return bare_loop::run(compared[0], url);
    }
    let rabbitmq = Installation::find(None, None, &|news| eprintln!("{news}")).await?;
    let (by_mqtt, by_amqp): (Vec<_>, Vec<_>) = compared.into_iter().partition(|it| it.design == Design::Mqtt);
    let mqttwrk = (!by_mqtt.is_empty()).then(Mqttwrk::fetch).transpose()?;
    let perftest = (!by_amqp.is_empty()).then(|| PerfTest::fetch(&args.perftest_version)).transpose()?;

    println!(
        "{}{}RabbitMQ {}; {} cores. Median (least to most) of {} runs.\n\n{}",
        perftest.as_ref().map(|perftest| format!("{}; ", perftest.versions)).unwrap_or_default(),
        mqttwrk.as_ref().map(|_| format!("mqttwrk {}; ", mqttwrk::VERSION)).unwrap_or_default(),
        rabbitmq.version().as_deref().unwrap_or("of an unknown version"),
        std::thread::available_parallelism().cannot("count the cores")?,
        args.repeat,
        table::HEADER,
    );
    // Rows are printed as they are ready, so that a benchmark cut short keeps what it measured.
    let print = |rows: Vec<Row>| rows.iter().for_each(|row| println!("{row}"));
    let amqp = perftest.iter().flat_map(|peer| by_amqp.iter().map(move |workload| (peer as &dyn Tool, workload)));
    let mqtt = mqttwrk.iter().flat_map(|peer| by_mqtt.iter().map(move |workload| (peer as &dyn Tool, workload)));
    for (peer, workload) in amqp.chain(mqtt) {
        print(compare(&rabbitmq, &queuecost, peer, workload, args.repeat).await?);
    }
    for name in own_runs::NAMES.into_iter().filter(|name| wanted(name)) {
        print(own_runs::measure(name, &queuecost, args.repeat)?);
    }
    if wanted(sampler::NAME) {
        print(sampler::measure(&rabbitmq, &queuecost, args.repeat).await?);
    }
    Ok(())
}

/// The tools take turns, so that drift in the machine does not look like a difference between them.
async fn compare(
    rabbitmq: &Installation,
    queuecost: &Queuecost,
    peer: &dyn Tool,
    workload: &Workload,
    repeat: u32,
) -> Result<Vec<Row>> {
    let measure = async |name: &str, tool: &dyn Tool| -> Result<Figures> {
        let during = format!("{}, {name}", workload.name);
        let figures = async { Trial::start(rabbitmq, tool, workload).await?.measure(tool.warm_up(workload)).await };
        let figures = figures.await.map_err(|error| error.during(&during))?;
        eprintln!("{during}: {figures:.1?}");
        Ok(figures)
    };
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for _ in 0..repeat {
        ours.push(measure("queuecost", queuecost).await?);
        theirs.push(measure("the peer", peer).await?);
    }
    let row = |measure, read: fn(&Figures) -> f64, target| Row {
        workload: workload.name,
        measure,
        queuecost: ours.iter().map(read).collect(),
        peer: theirs.iter().map(read).collect(),
        target,
    };
    let by_amqp = workload.design != Design::Mqtt;
    let times_less_cpu = match workload.rate {
        _ if !by_amqp => 2.0,
        Some(_) => 3.0,
        None => 5.0,
    };
    let cpu = || row("CPU per message, µs", |figures| figures.cpu_us_per_msg, Some(Target::TimesLess(times_less_cpu)));
    let mut rows = vec![
        cpu(),
        row(
            "Acks a second",
            |figures| figures.acks_per_s,
            Some(workload.rate.map_or(Target::AtLeastThePeer, Target::Holds)),
        ),
        row("Peak RSS, MiB", |figures| figures.peak_rss_mib, by_amqp.then_some(Target::TimesLess(10.0))),
        row(
            "Start to first message, s",
            |figures| figures.first_message_s,
            workload.wide.then_some(Target::TimesLess(2.0)),
        ),
    ];
    if by_amqp && !cpu().is_met() {
        let mut least = Vec::new();
        for _ in 0..repeat {
            least.push(measure("the bare loop", &bare_loop::BareLoop).await?.cpu_us_per_msg);
        }
        rows.insert(1, Row { measure: "The same, beside a bare loop", peer: least, target: None, ..cpu() });
    }
    Ok(rows)
}
