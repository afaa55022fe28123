"""Has Microsoft's SDK use the emulator, or decode request bodies, for the suite to judge.

The job comes as JSON on stdin, and the findings go as JSON to stdout.
"""

import json
import sys
import time
from urllib.parse import urlsplit

from azure.core import MatchConditions
from azure.core.credentials import AccessToken
from azure.core.exceptions import HttpResponseError
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.compute import models as compute
from azure.mgmt.network import NetworkManagementClient
from azure.mgmt.network import models as network


class LabToken:
    """The SDK's own credentials would look for Azure's real endpoints."""

    def __init__(self, token):
        self.token = token

    def get_token(self, *_scopes, **_options):
        return AccessToken(self.token, int(time.time()) + 3600)


def connect(client, job):
    if not urlsplit(job["url"]).hostname.endswith(".lab.test"):
        sys.exit(f"{job['url']} is not the emulator")
    return client(
        LabToken(job["token"]),
        job["subscription"],
        base_url=job["url"],
        connection_verify=job["ca"],
        polling_interval=1,
    )


class Standalone:
    def __init__(self, job):
        self.group = job["group"]
        self.nics = connect(NetworkManagementClient, job).network_interfaces
        vms = connect(ComputeManagementClient, job).virtual_machines
        vm = vms.get(self.group, job["vm"].split("/")[-1])
        self.name = vm.network_profile.network_interfaces[0].id.split("/")[-1]

    def nic(self):
        return self.nics.get(self.group, self.name)

    def grown(self, name):
        nic = self.nic()
        primary = nic.ip_configurations[0]
        added = network.NetworkInterfaceIPConfiguration(
            name=name,
            subnet=network.Subnet(id=primary.subnet.id),
            private_ip_allocation_method=network.IPAllocationMethod.DYNAMIC,
            application_security_groups=primary.application_security_groups,
        )
        nic.ip_configurations = [*nic.ip_configurations, added]
        return nic

    def write(self, nic):
        # Through `headers`, the condition would be sent with every poll too.
        def condition(request):
            if request.http_request.method == "PUT":
                request.http_request.headers["If-Match"] = nic.etag

        poller = self.nics.begin_create_or_update(
            self.group, self.name, nic, raw_request_hook=condition
        )
        return poller.result()


class Uniform:
    def __init__(self, job):
        *_, scale_set, _, instance = job["vm"].split("/")
        self.path = (job["group"], scale_set, instance)
        self.nics = connect(NetworkManagementClient, job).network_interfaces
        self.vms = connect(ComputeManagementClient, job).virtual_machine_scale_set_vms

    def nic(self):
        (nic,) = self.nics.list_virtual_machine_scale_set_vm_network_interfaces(*self.path)
        return nic

    def grown(self, name):
        vm = self.vms.get(*self.path)
        vm.storage_profile = None
        (nic,) = vm.network_profile_configuration.network_interface_configurations
        primary = nic.ip_configurations[0]
        primary.primary = True
        added = compute.VirtualMachineScaleSetIPConfiguration(
            name=name,
            subnet=compute.ApiEntityReference(id=primary.subnet.id),
            application_security_groups=primary.application_security_groups,
        )
        nic.ip_configurations = [*nic.ip_configurations, added]
        return vm

    def write(self, vm):
        poller = self.vms.begin_update(
            *self.path, vm, etag=vm.etag, match_condition=MatchConditions.IfNotModified
        )
        return poller.result()


def attempt(resource, body):
    try:
        return resource.write(body).provisioning_state
    except HttpResponseError as refusal:
        return refusal.error.code


def exercise(job):
    """Adds an address, repeats that write with its stale ETag, and then adds another."""
    resource = Uniform(job) if job["uniform"] else Standalone(job)
    first = resource.grown("first")
    outcomes = [attempt(resource, first), attempt(resource, first)]
    outcomes.append(attempt(resource, resource.grown("second")))
    nic = resource.nic()
    return {
        "outcomes": outcomes,
        "addresses": {held.name: held.private_ip_address for held in nic.ip_configurations},
        "unknown": sorted(unknown_keys(nic)),
    }


def unknown_keys(value):
    """The keys, at any depth, for which the SDK's models have no field. It keeps them silently."""
    if isinstance(value, list):
        return {key for item in value for key in unknown_keys(item)}
    fields = getattr(value, "_attr_to_rest_field", None)
    if fields is None:
        return set()
    known = {field._rest_name: attribute for attribute, field in fields.items()}
    nested = (unknown_keys(getattr(value, known[key])) for key in value if key in known)
    return (set(value) - set(known)).union(*nested)


def decode(body, uniform):
    if uniform:
        model = compute.VirtualMachineScaleSetVM(body)
        (nic,) = model.network_profile_configuration.network_interface_configurations
    else:
        model = nic = network.NetworkInterface(body)
    return {
        "location": model.location,
        "accelerated": nic.enable_accelerated_networking,
        "unknown": sorted(unknown_keys(model)),
        "configurations": [
            {
                "name": held.name,
                "primary": bool(held.primary),
                "subnet": held.subnet.id,
                "groups": len(held.application_security_groups or []),
                "pools": len(held.load_balancer_backend_address_pools or []),
            }
            for held in nic.ip_configurations
        ],
    }


def main():
    job = json.load(sys.stdin)
    if "bodies" in job:
        json.dump([decode(body, job["uniform"]) for body in job["bodies"]], sys.stdout)
    else:
        json.dump(exercise(job), sys.stdout)


if __name__ == "__main__":
    main()
