//! A new window's first round: what each rank asks for, and whether those go together.

use bytemuck::{Pod, Zeroable};
use farside_core::hints::Terms;
use farside_core::window::Shape;
use farside_shm::Address;

use crate::raw::{Error, ErrorClass, Flavor, Memory, Result, Route, Team, settings};

/// The least and the greatest of a figure among some ranks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Spread {
    low: i64,
    high: i64,
}

impl Spread {
    fn of(figure: i64) -> Self {
        Self { low: figure, high: figure }
    }

    fn meet(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    fn is_uniform(self) -> bool {
        self.low == self.high
    }
}

/// One rank's request, or those of several combined.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Request {
    flavor: Spread,
    size: Spread,
    unit: Spread,
    base: Spread,
    /// 1 if any rank forces the route through a device.
    on_device: u64,
    pub(super) terms: Terms,
    /// For this node. It is known already, unless farside has yet to allocate the memory.
    pub(super) address: Address,
}

impl Request {
    pub(super) fn new(memory: Memory, unit: i64, terms: Terms, address: Address) -> Self {
        let [flavor, size, unit, base] =
            [memory.flavor() as i64, memory.size(), unit, address.base as i64].map(Spread::of);
        let on_device = settings().is_ok_and(|settings| settings.route == Route::Nic).into();
        Self { flavor, size, unit, base, on_device, terms, address }
    }

    pub(super) fn meet(self, other: Self) -> Self {
        Self {
            flavor: self.flavor.meet(other.flavor),
            size: self.size.meet(other.size),
            unit: self.unit.meet(other.unit),
            base: self.base.meet(other.base),
            on_device: self.on_device | other.on_device,
            terms: self.terms.meet(other.terms),
            address: self.address,
        }
    }

    pub(super) fn is_on_device(&self) -> bool {
        self.on_device == 1
    }

    /// The bytes of the longest part.
    pub(super) fn longest(&self) -> u64 {
        self.size.high as u64
    }

    /// The shape that one rank asked for, or all alike.
    pub(super) fn shape(&self) -> Result<Shape> {
        Ok(Shape::new(self.size.low, self.unit.low)?)
    }
}

/// Refuses, on every rank alike, requests that do not go together.
pub(super) fn review(team: &Team, all: &Request, flavor: Flavor) -> Result<()> {
    if !all.flavor.is_uniform() {
        let flavors = team.gather(flavor as u8)?;
        let other = flavors.iter().take_while(|&&other| other == flavors[0]).count();
        let message = format!("ranks 0 and {other} asked for different flavors of window");
        return Err(Error::new(ErrorClass::RmaFlavor, message));
    }
    Ok(all.terms.check_symmetry(flavor, team.size(), all.base.is_uniform(), all.is_on_device())?)
}

/// Each rank's shape, or just one if all are the same. That is found out, and not taken on trust
/// from `same_size` and `same_disp_unit`, because every access is checked against it.
pub(super) fn every_shape(team: &Team, own: &Request, all: &Request) -> Result<Box<[Shape]>> {
    if all.size.is_uniform() && all.unit.is_uniform() {
        return Ok([all.shape()?].into());
    }
    let figures = team.gather([own.size.low, own.unit.low])?;
    figures.into_iter().map(|[size, unit]| Ok(Shape::new(size, unit)?)).collect()
}
