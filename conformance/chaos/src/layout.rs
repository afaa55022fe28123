//! The kinds of node, and which of them each form of the run has.

use std::fmt;

/// A kind of node.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub mode: &'static str,
    pub agent: bool,
    pub two_nics: bool,
    /// Some of its pods are the reference plugin's, with addresses from `azcni-ipam`.
    pub ptp: bool,
    /// It has no rights in Azure, and its agent asks a controller.
    pub controller: bool,
    /// It runs `azcni-policy`.
    pub policy: bool,
    /// Its daemons are never killed and it never reboots, so that their growth can be judged. It has
    /// an installer that stays. If it has a controller, that is spared too.
    pub spared: bool,
}

const TRANSPARENT: Layout = Layout { agent: true, ..Layout::PLAIN };
const BRIDGE: Layout = Layout { mode: "bridge", ..TRANSPARENT };

/// The nodes that need no Kubernetes.
pub const STANDALONE: [Layout; 8] = [
    TRANSPARENT,
    BRIDGE,
    Layout { two_nics: true, ..TRANSPARENT },
    Layout { two_nics: true, ..BRIDGE },
    Layout::PLAIN,
    Layout { agent: false, two_nics: true, ..BRIDGE },
    Layout { ptp: true, ..TRANSPARENT },
    Layout { ptp: true, ..Layout::PLAIN },
];

/// The nodes that do. See [`missing_tool`](crate::missing_tool).
pub const WITH_KUBERNETES: [Layout; 7] = [
    Layout { controller: true, ..TRANSPARENT },
    Layout { controller: true, ..BRIDGE },
    Layout { controller: true, two_nics: true, ..TRANSPARENT },
    Layout { policy: true, ..TRANSPARENT },
    Layout { policy: true, controller: true, ..TRANSPARENT },
    Layout { policy: true, spared: true, ..TRANSPARENT },
    Layout { controller: true, spared: true, ..TRANSPARENT },
];

/// For an emulated processor, where even idle agents are dear: each mode with an agent and without.
pub const EMULATED: [Layout; 4] = [STANDALONE[1], STANDALONE[2], STANDALONE[5], STANDALONE[7]];

impl Layout {
    /// Transparent mode, one NIC, and nothing but the plugin.
    pub const PLAIN: Self = Self {
        mode: "transparent",
        agent: false,
        two_nics: false,
        ptp: false,
        controller: false,
        policy: false,
        spared: false,
    };

    /// A leader exits when its API server is down for long, so a spared one needs a server of its own.
    pub(super) fn is_in_spared_cluster(&self) -> bool {
        self.controller && self.spared
    }

    pub(super) fn is_in_main_cluster(&self) -> bool {
        (self.controller || self.policy) && !self.is_in_spared_cluster()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let traits = [
            (self.agent && !self.controller, "direct agent"),
            (self.controller, "controller"),
            (self.two_nics, "two NICs"),
            (self.ptp, "ptp"),
            (self.policy, "policy"),
            (self.spared, "spared"),
        ];
        f.write_str(self.mode)?;
        traits.iter().filter(|(has, _)| *has).try_for_each(|(_, name)| write!(f, ", {name}"))
    }
}
