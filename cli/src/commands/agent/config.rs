//! Settings from a TOML file whose keys are a command's own flags. Flags and the environment come before it.

use std::ffi::OsString;
use std::io::Read;
use std::path::Path;

use clap::parser::ValueSource;
use clap::{Arg, ArgAction, CommandFactory, FromArgMatches, ValueHint};
use itertools::Itertools;
use toml::{Table, Value};

use crate::Cli;
use crate::failure::{Failure, Result};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The running subcommand's arguments again, with those that were not given taken from the file, if there is one.
pub fn with_config<A: FromArgMatches>(file: Option<&Path>) -> Result<A> {
    let blame = |error: String| Failure::usage(format!("{}: {error}", file.unwrap_or(Path::new("")).display()));
    let mut cli = Cli::command();
    cli.build();
    let given = cli.clone().get_matches();
    let (command, given) = (given.subcommand())
        .and_then(|(name, given)| Some((cli.find_subcommand(name)?, given)))
        .ok_or_else(|| Failure::usage("no command was given"))?;
    let settable = || command.get_arguments().filter(|arg| !matches!(arg.get_long(), None | Some("config" | "help")));

    let mut words: Vec<OsString> = std::env::args_os().collect();
    for (key, value) in file.map(read).transpose().map_err(blame)?.unwrap_or_default() {
        let arg = settable().find(|arg| arg.get_long() == Some(&key.replace('_', "-"))).ok_or_else(|| {
            let known = settable().filter_map(Arg::get_long).map(|long| long.replace('-', "_")).join(", ");
            blame(format!("there is no setting {key:?}; the settings are {known}"))
        })?;
        if matches!(given.value_source(arg.get_id().as_str()), None | Some(ValueSource::DefaultValue)) {
            words.extend(spell(arg, value, file.and_then(Path::parent).unwrap_or(Path::new(""))));
        }
    }
    let parse = || {
        let all = cli.try_get_matches_from(words)?;
        A::from_arg_matches(all.subcommand().map_or(&all, |(_, own)| own))
    };
    parse().map_err(|error| {
        let message = error.to_string();
        blame(message.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default().to_owned())
    })
}

fn read(file: &Path) -> std::result::Result<Table, String> {
    let mut bytes = Vec::new();
    let opened = std::fs::File::open(file);
    opened.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)).map_err(|error| error.to_string())?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err("a settings file may have 1 MiB at most".to_owned());
    }
    let text = lanemap_formats::read::text(&bytes);
    // The parser's own message quotes the line, which may hold a password.
    text.parse().map_err(|error: toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        format!("line {}: {}", before.matches('\n').count() + 1, error.message())
    })
}

/// A list repeats the flag, a table repeats it with `key=value`, and a path starts from the file's `folder`.
fn spell(arg: &Arg, value: Value, folder: &Path) -> Vec<OsString> {
    let flag = format!("--{}", arg.get_long().unwrap_or_default());
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
    let values = match value {
        Value::Boolean(is_set) if matches!(arg.get_action(), ArgAction::SetTrue) => {
            return is_set.then(|| flag.into()).into_iter().collect();
        }
        Value::Array(items) => items.into_iter().map(text).collect(),
        Value::Table(table) => table.into_iter().map(|(key, value)| format!("{key}={}", text(value))).collect(),
        value => vec![text(value)],
    };
    let spell_one = |value: String| {
        let mut word = OsString::from(format!("{flag}="));
        let is_path = arg.get_value_hint() == ValueHint::AnyPath && !value.contains("://");
        word.push(if is_path { folder.join(value) } else { value.into() });
        word
    };
    values.into_iter().map(spell_one).collect()
}
