//! Checks farside's shared-memory protocols with loom, one model in each run of this program.
//!
//! A model is listed with orderings on which it depends. Each of those makes another test, which
//! passes only if the model fails once that ordering is weakened.

mod job;
mod kernel;
mod locks;
mod ring;
mod stripes;
mod waits;

use std::process::{ExitCode, exit};
use std::sync::atomic::Ordering;

use model_std::model::check;
use model_std::weaken::{Access, Weakening};

/// A few ranks that race through one protocol.
struct Model {
    name: &'static str,
    body: fn(),
    /// The most preemptions in an execution. `--deep` allows one more, and also tries every order
    /// with one fewer without loom's pruning.
    preemptions: usize,
    needs: &'static [Weakening],
}

/// Makes a [`Model`] of a function, and of `"FILE" FUNCTION ACCESS => ORDERING` for what it needs.
macro_rules! model {
    ($body:ident, $preemptions:literal $(, $file:literal $function:ident $access:ident => $to:ident)* $(,)?) => {
        $crate::Model {
            name: concat!(module_path!(), "::", stringify!($body)),
            body: $body,
            preemptions: $preemptions,
            needs: &[$($crate::Weakening {
                file: $file,
                function: stringify!($function),
                access: $crate::Access::$access,
                to: $crate::Ordering::$to,
            }),*],
        }
    };
}
use model;

/// How loom and the models say that a protocol is broken. Any other panic is a broken model.
const VERDICTS: [&str; 3] = ["Causality violation", "deadlock", "broken:"];

fn tests() -> impl Iterator<Item = (String, &'static Model, Option<Weakening>)> {
    let models = [ring::MODELS, stripes::MODELS, locks::MODELS, waits::MODELS];
    models.into_iter().flatten().flat_map(|model| {
        let name = model.name.trim_start_matches("farside_models::");
        let weakened = model.needs.iter().map(move |&weakening| {
            let Weakening { file, function, access, to } = weakening;
            let file = file.rsplit('/').next().unwrap_or(file);
            let how = format!("{file}:{function}:{access:?}={to:?}");
            (format!("{name}::fails_with::{how}"), model, Some(weakening))
        });
        [(name.to_owned(), model, None)].into_iter().chain(weakened)
    })
}

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let (name, deep) = match &arguments[..] {
        [list] if list == "--list" => {
            tests().for_each(|(name, ..)| println!("{name}"));
            return ExitCode::SUCCESS;
        }
        [name] => (name, false),
        [deep, name] if deep == "--deep" => (name, true),
        _ => (&String::new(), false),
    };
    let Some((_, model, weakening)) = tests().find(|(known, ..)| known == name) else {
        eprintln!("usage: farside-models --list | [--deep] NAME");
        return 2.into();
    };

    // An execution that has failed cannot be unwound: releasing its locks would call loom again.
    std::panic::set_hook(Box::new(move |panic| {
        let message = panic.payload_as_str().unwrap_or_default();
        let verdict = VERDICTS.into_iter().find(|verdict| message.contains(verdict));
        if let (Some(_), Some(verdict)) = (weakening, verdict) {
            println!("note: {}", verdict.trim_end_matches(':').to_lowercase());
            exit(0);
        }
        eprintln!("{panic}\n{}", std::backtrace::Backtrace::capture());
        exit(1);
    }));
    weakening.inspect(|weakening| weakening.apply());
    let mut executions = check(model.preemptions + usize::from(deep), true, model.body);
    if deep {
        executions += check(model.preemptions - 1, false, model.body);
    }
    println!("note: {executions} executions, none of which failed");
    u8::from(weakening.is_some()).into()
}
