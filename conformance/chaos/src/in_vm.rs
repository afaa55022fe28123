//! Runs this very program, with its whole lab, inside a virtual machine of `hack/vm`.

use std::time::Duration;
use std::{env, fs, thread};

use azcni_guest::{Guest, Kernel};
use azcni_lab::Lab;

/// What a lab needs and the initramfs lacks. `hack/chaos` unpacks them under `AZCNI_CHAOS_TOOLS`.
const TOOLS: [&str; 2] = ["/usr/bin/unshare", "/usr/lib/cni/ptp"];
const OUTPUT: &str = "/tmp/output";
const STATUS: &str = "/tmp/status";
const POLL_INTERVAL: Duration = Duration::from_secs(15);

/// Passes on what the run prints, and returns whether it has passed.
pub fn run_in_vm(lab: &Lab, kernel: Kernel, arguments: &str) -> bool {
    let guest = Guest::new(lab, 0).with_room_for_a_lab();
    let tools = env::var("AZCNI_CHAOS_TOOLS").expect("run this with hack/chaos");
    for tool in TOOLS {
        guest.stage(tool, fs::read(format!("{tools}{tool}")).expect(tool));
    }
    guest.stage("/opt/azcni/bin/azcni-chaos", fs::read("/proc/self/exe").unwrap());
    guest.boot_kernel(kernel);
    // In the background, since one script may not take as long as a run.
    let release = guest.run(&format!(
        "modprobe br_netfilter; mkdir -p /var/lib; touch {OUTPUT}; uname -r
         (set +e; azcni-chaos --emulated {arguments}; echo $? >{STATUS}) >>{OUTPUT} 2>&1 &"
    ));
    eprintln!("In a virtual machine, on Linux {}", release.trim());
    let mut lines = 0;
    loop {
        thread::sleep(POLL_INTERVAL);
        let status = guest.try_run(&format!("cat {STATUS}")).stdout;
        let news = guest.run(&format!("tail -n +{} {OUTPUT}", lines + 1));
        for line in news.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            print!("{line}");
            lines += 1;
        }
        if !status.is_empty() {
            return status.trim() == "0";
        }
    }
}
