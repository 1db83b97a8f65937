//! A case, and the flavors and job sizes that it runs at.

use std::any::type_name;
use std::sync::Arc;

use super::{Flavor, Result, Route, World};

/// The part of a case that every rank runs.
type Body = dyn Fn(&World) -> Result + Send + Sync;

/// One behaviour, named after the function that checks it.
#[derive(Clone)]
pub struct Case {
    pub name: &'static str,
    /// The sizes of its jobs.
    pub ranks: &'static [usize],
    /// Whether it is about something that a route has.
    pub concerns: fn(Route) -> bool,
    /// Whether it runs where processes serve windows, and where a device does.
    pub servers: [bool; 2],
    /// What the launcher must report, if the case ends one rank on purpose.
    pub casualty: Option<&'static str>,
    pub body: Arc<Body>,
}

impl Case {
    /// A case that makes its own windows.
    pub fn once<F: Fn(&World) -> Result + Send + Sync + 'static>(body: F) -> Self {
        Self::named::<F>(Arc::new(body))
    }

    /// A case for each of `flavors` in turn. The counters must show the flavor's route.
    pub fn each<F>(flavors: &'static [Flavor], body: F) -> Self
    where
        F: Fn(&World, Flavor) -> Result + Send + Sync + 'static,
    {
        let case = Self::named::<F>(Arc::new(move |world| {
            world
                .flavors(flavors)
                .try_for_each(|flavor| world.on_route(flavor, || body(world, flavor)))
        }));
        if flavors.contains(&Flavor::Allocate) { case } else { case.on_hosts() }
    }

    fn named<F>(body: Arc<Body>) -> Self {
        let name = type_name::<F>().trim_start_matches("conformance::cases::");
        Self {
            name,
            ranks: &[1, 2, 3, 8],
            concerns: |_| true,
            servers: [true; 2],
            casualty: None,
            body,
        }
    }

    /// Runs only at these job sizes.
    pub fn at(self, ranks: &'static [usize]) -> Self {
        Self { ranks, ..self }
    }

    /// Is about the routes within a node.
    pub fn within_a_node(self) -> Self {
        Self { concerns: |route| !route.spans_nodes(), ..self }.on_hosts()
    }

    /// Is about memory or behaviour that no device has.
    pub fn on_hosts(self) -> Self {
        Self { servers: [true, false], ..self }
    }

    /// Is about what only a device has.
    pub fn on_a_device(self) -> Self {
        Self { servers: [false, true], ..self }
    }

    /// Is about the routes between nodes.
    pub fn between_nodes(self) -> Self {
        Self { concerns: Route::spans_nodes, ..self }
    }

    /// The sizes of its jobs on `route`.
    pub fn sizes(&self, route: Route) -> Vec<usize> {
        self.ranks
            .iter()
            .copied()
            .filter(|_| self.servers[usize::from(route.has_device())])
            .filter(|&ranks| (self.concerns)(route) && route.suits(ranks))
            // The verbs routes may be emulated, where a large job is slow.
            .filter(|&ranks| !route.is_verbs() || ranks <= 3 || self.ranks == [ranks])
            .collect()
    }

    /// Expects one rank not to finish, and the launcher to say `report`.
    pub fn losing(self, report: &'static str) -> Self {
        Self { casualty: Some(report), ..self }
    }
}
