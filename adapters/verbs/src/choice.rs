//! The user's choice of device, port and GID.

use std::fmt;
use std::str::FromStr;

/// `DEVICE[:PORT[:GID_INDEX]]`. farside chooses whatever is left out or empty.
///
/// ```
/// let choice: farside_verbs::Choice = " MLX5_1 : : 3 ".parse()?;
/// assert_eq!(choice.to_string(), "mlx5_1::3");
/// assert!("mlx5_1:0".parse::<farside_verbs::Choice>().is_err());
/// # Ok::<(), &str>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Choice {
    pub(crate) device: Option<String>,
    pub(crate) port: Option<u8>,
    pub(crate) gid_index: Option<u8>,
}

impl FromStr for Choice {
    /// What was expected.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut fields = text.splitn(3, ':').map(str::trim);
        let mut next = || fields.next().filter(|field| !field.is_empty());
        let device = next().map(str::to_ascii_lowercase).filter(|name| name != "auto");
        let port = next().map(|port| port.parse().ok().filter(|&port| port != 0));
        let port = port.map(|port| port.ok_or("a port from 1 to 255 after the device's name"));
        let gid_index = next().map(str::parse).transpose();
        Ok(Self {
            device,
            port: port.transpose()?,
            gid_index: gid_index.or(Err("a GID index from 0 to 255 after the port"))?,
        })
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let field = |number: Option<u8>| number.map_or(String::new(), |number| number.to_string());
        let device = self.device.as_deref().unwrap_or("auto");
        let text = format!("{device}:{}:{}", field(self.port), field(self.gid_index));
        f.write_str(text.trim_end_matches(':'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_may_be_left_out() {
        let cases = [("", "auto"), (" Auto ", "auto"), ("rxe0:", "rxe0"), (":2", "auto:2")];
        for (typed, shown) in cases.into_iter().chain([("a:1:0", "a:1:0")]) {
            assert_eq!(typed.parse::<Choice>().unwrap().to_string(), shown);
        }
    }

    #[test]
    fn a_bad_field_is_named() {
        let cases =
            [("a:x", "a port"), ("a:256", "a port"), ("a:1:-1", "a GID"), ("a:1:2:3", "a GID")];
        for (typed, expected) in cases {
            assert!(typed.parse::<Choice>().unwrap_err().starts_with(expected), "{typed}");
        }
    }
}
