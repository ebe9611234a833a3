//! Completions and the man page, both made from the command line's own definition.

use std::io;

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::cli::Cli;
use crate::support::error::{Exit, Failure};
use crate::support::text::show;

pub fn completions(shell: Shell) -> Result<Exit, Failure> {
    // The generators offer hidden subcommands too.
    let cli = Cli::command();
    let mut visible = clap::Command::new("cotenant").version(env!("CARGO_PKG_VERSION"));
    visible = visible.subcommands(cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned());
    let mut script = vec![];
    clap_complete::generate(shell, &mut visible, "cotenant", &mut script);
    show(&String::from_utf8_lossy(&script));
    Ok(Exit::Clean)
}

/// One page, with a section for each subcommand.
pub fn man_page() -> Result<Exit, Failure> {
    let render = || -> io::Result<String> {
        let (mut cli, mut page) = (Cli::command().disable_help_subcommand(true), vec![]);
        cli.build();
        let man = Man::new(cli.clone());
        man.render_title(&mut page)?;
        man.render_name_section(&mut page)?;
        man.render_synopsis_section(&mut page)?;
        man.render_extra_section(&mut page)?;
        let mut page = String::from_utf8_lossy(&page).replace(".SH EXTRA", ".SH OVERVIEW\n.nf") + ".fi\n";
        for command in cli.get_subcommands().filter(|command| !command.is_hide_set()) {
            let (man, mut section) = (Man::new(command.clone()), vec![]);
            man.render_synopsis_section(&mut section)?;
            man.render_description_section(&mut section)?;
            man.render_options_section(&mut section)?;
            page += &format!(".SH \"COTENANT {}\"\n", command.get_name().to_uppercase());
            page += &String::from_utf8_lossy(&section).replace(".SH ", ".SS ");
        }
        Ok(page)
    };
    show(&render().map_err(|error| Failure::Internal(error.to_string()))?);
    Ok(Exit::Clean)
}
