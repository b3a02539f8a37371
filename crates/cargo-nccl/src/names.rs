//! The engine names each setting by its variable. Here it gets the name by which this user knows it.

use clap::{ArgMatches, Command, parser::ValueSource};
use nccl_build::internal::SETTINGS;

/// For each setting that this command has a flag for: its variable, its flag, and whether that was given.
#[derive(Default)]
pub struct Names(Vec<(&'static str, &'static str, bool)>);

impl Names {
    pub fn of(cli: &Command, matches: &ArgMatches) -> Self {
        let Some((name, matches)) = matches.subcommand() else { return Self::default() };
        let arguments = || cli.find_subcommand(name).into_iter().flat_map(Command::get_arguments);
        let names = SETTINGS.iter().filter_map(|setting| {
            let argument = arguments()
                .find(|it| it.get_long().is_some() && it.get_long() == setting.flag.strip_prefix("--"))?;
            let is_given = matches.value_source(argument.get_id().as_str()) == Some(ValueSource::CommandLine);
            let is_set = std::env::var_os(setting.variable).is_some_and(|value| !value.is_empty());
            (is_given || !is_set).then_some((setting.variable, setting.flag, is_given))
        });
        Self(names.filter(|(variable, ..)| variable.starts_with("NCCL_SRC_")).collect())
    }

    /// With the flag in place of each variable that is not in use. One that was not given either gets both names.
    pub fn apply(&self, text: &str) -> String {
        let mut pieces = text.split("NCCL_SRC_");
        let mut worded = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let end_of = |is_end: fn(char) -> bool| piece.find(is_end).unwrap_or(piece.len());
            let name = end_of(|c| !c.is_ascii_uppercase() && !c.is_ascii_digit() && c != '_');
            let (setting, rest) = piece.split_at(if piece[name..].starts_with('=') {
                end_of(|c| c.is_whitespace() || ",;`)".contains(c))
            } else {
                name
            });
            let found = self.0.iter().find(|(variable, ..)| variable["NCCL_SRC_".len()..] == piece[..name]);
            // These sentences are about the variable itself.
            let is_meant = ["the variable ", "did you mean "].iter().any(|start| worded.ends_with(start));
            let value = Some(&setting[name..]).filter(|value| *value != "=1").unwrap_or_default();
            match found.filter(|_| !is_meant) {
                None => worded += &format!("NCCL_SRC_{setting}"),
                Some((_, flag, false)) => worded += &format!("{flag}{value} (or NCCL_SRC_{setting})"),
                Some((_, flag, true)) => {
                    worded = worded
                        .strip_suffix("unset ")
                        .map_or(worded.clone(), |start| format!("{start}leave out "));
                    worded += &format!("{flag}{value}");
                }
            }
            worded += rest;
        }
        worded
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_setting_is_named_as_it_was_given() {
        let names =
            super::Names(vec![("NCCL_SRC_ARCHS", "--arch", true), ("NCCL_SRC_STOCK", "--stock", false)]);
        assert_eq!(
            names.apply("NCCL_SRC_ARCHS: unset NCCL_SRC_ARCHS, or set NCCL_SRC_STOCK=1; NCCL_SRC_DIR=a"),
            "--arch: leave out --arch, or set --stock (or NCCL_SRC_STOCK=1); NCCL_SRC_DIR=a"
        );
        let misspelt = "the variable NCCL_SRC_ARCH is no setting; did you mean NCCL_SRC_ARCHS?";
        assert_eq!(names.apply(misspelt), misspelt);
    }
}
