//! `completions` and `man`: the command line, described for shells and for people.

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::terminal;
use crate::error::{Context, Exit, Result};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  queuecost completions bash > ~/.local/share/bash-completion/completions/queuecost
  queuecost completions fish > ~/.config/fish/completions/queuecost.fish")]
pub struct CompletionsArgs {
    shell: Shell,
}

pub fn completions(args: &CompletionsArgs, mut command: Command) -> Result<Exit> {
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "queuecost", &mut script);
    terminal::print(String::from_utf8_lossy(&script)).map(|()| Exit::Done)
}

pub fn man(command: Command) -> Result<Exit> {
    terminal::print(page(&command).cannot("write the manual")?).map(|()| Exit::Done)
}

/// One page, with a section for each verb.
fn page(command: &Command) -> std::io::Result<String> {
    let mut page = Vec::new();
    Man::new(command.clone()).render(&mut page)?;
    for verb in command.get_subcommands() {
        let man = Man::new(verb.clone().bin_name(format!("queuecost {}", verb.get_name())));
        let mut part = Vec::new();
        man.render_synopsis_section(&mut part)?;
        man.render_options_section(&mut part)?;
        man.render_extra_section(&mut part)?;
        let part = String::from_utf8_lossy(&part).replace(".SH", ".SS").replace(".SS EXTRA", ".PP");
        page.extend(format!(".SH {}\n{part}", verb.get_name().to_uppercase()).bytes());
    }
    Ok(String::from_utf8_lossy(&page).replace(".SH EXTRA", ".SH NOTES"))
}
