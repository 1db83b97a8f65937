//! A window of any flavor, with its memory.

use farside::{Job, Local, Pod, Region, Result, Window};

#[derive(Clone, Copy)]
pub enum Flavor {
    Allocate,
    Create,
    Dynamic,
}

impl Flavor {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "allocate" => Some(Self::Allocate),
            "create" => Some(Self::Create),
            "dynamic" => Some(Self::Dynamic),
            _ => None,
        }
    }
}

pub struct Exposed<'job, T> {
    pub window: Window<'job, T>,
    pub region: Option<Region<T>>,
}

impl<'job, T: Pod> Exposed<'job, T> {
    /// Exposes `len` elements. `spare` is what an earlier `close` gave back, or empty.
    pub fn open(job: &'job Job, flavor: Flavor, len: usize, mut spare: Vec<T>) -> Result<Self> {
        let mut memory = || {
            spare.resize(len, T::zeroed());
            std::mem::take(&mut spare)
        };
        Ok(match flavor {
            Flavor::Allocate => Self { window: job.allocate(len)?, region: None },
            Flavor::Create => Self { window: job.create(memory())?, region: None },
            Flavor::Dynamic => {
                let window = job.dynamic()?;
                Self { region: Some(window.attach(memory())?), window }
            }
        })
    }

    pub fn close(mut self) -> Result<Vec<T>> {
        let detached = self.region.map(|region| self.window.detach(region)).transpose()?;
        let created = self.window.free()?;
        Ok(detached.unwrap_or(created))
    }

    pub fn local(&mut self) -> Result<Local<'_, T>> {
        match self.region {
            Some(region) => self.window.local_region(region),
            None => self.window.local(),
        }
    }
}
