"""Random classes, volumes and claims, to go with `random_cluster`."""

from tests.support.objects import manifest
from tests.support.random_cluster import HOST, NODE_LABELS, OLD_ZONE, REGION, ZONE, present

STORAGE = "storage.k8s.io/v1"
DISK, LVM, EBS = "disk.csi.test", "lvm.csi.test", "ebs.csi.aws.com"
SIZES = ["1Gi", "10Gi", "50Gi"]
WAITING = ["local", "local", "zonal", "lvm", "old-ebs"]


def _on(key, values):
    term = {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}
    return {"required": {"nodeSelectorTerms": [term]}}


class StorageMaker:
    """`objects` grows as pods are given volumes."""

    def __init__(self, dice, node_names):
        self.dice, self.node_names, self.claims = dice, node_names, []
        d, late = dice, {"volumeBindingMode": "WaitForFirstConsumer"}
        zones = [{"matchLabelExpressions": [{"key": ZONE, "values": d.some(NODE_LABELS[ZONE])}]}]
        self.objects = [
            manifest(STORAGE, "StorageClass", "now", provisioner=DISK),
            manifest(
                STORAGE, "StorageClass", "local", provisioner="kubernetes.io/no-provisioner", **late
            ),
            manifest(
                STORAGE, "StorageClass", "zonal", provisioner=DISK, allowedTopologies=zones, **late
            ),
            manifest(STORAGE, "StorageClass", "lvm", provisioner=LVM, **late),
            manifest(
                STORAGE, "StorageClass", "old-ebs", provisioner="kubernetes.io/aws-ebs", **late
            ),
            manifest(STORAGE, "CSIDriver", LVM, spec={"storageCapacity": True}),
        ]
        for name in node_names:
            self._equip(name)

    def _equip(self, name):
        d = self.dice
        drivers = [
            present(
                {
                    "name": driver,
                    "nodeID": name,
                    "allocatable": d.maybe(0.8, [{"count": 1}, {"count": 2}, {"count": 4}]),
                }
            )
            for driver in (DISK, EBS)
        ]
        if d.chance(0.9):
            self.objects.append(manifest(STORAGE, "CSINode", name, spec={"drivers": drivers}))
        sizes = {
            "capacity": d.maybe(0.9, SIZES),
            "maximumVolumeSize": d.maybe(0.3, SIZES),
            "nodeTopology": d.maybe(0.9, [{"matchLabels": {HOST: name}}]),
        }
        self.objects.append(
            manifest(
                STORAGE,
                "CSIStorageCapacity",
                name,
                "default",
                storageClassName="lvm",
                **present(sizes),
            )
        )
        for _ in range(d.randint(0, 2)):
            self._volume(
                d.choice(["local", "local", "zonal"]),
                _on(HOST, [name]),
                d.choices(["Available", "Released"], [9, 1])[0],
            )
        if d.chance(0.2):
            source = {
                "persistentVolumeName": self._volume("now", None, "Bound")["metadata"]["name"]
            }
            self.objects.append(
                manifest(
                    STORAGE,
                    "VolumeAttachment",
                    name,
                    spec={"attacher": DISK, "nodeName": name, "source": source},
                )
            )

    def _volume(self, storage_class, affinity, phase, labels=None, **spec):
        d, name = self.dice, f"pv-{len(self.objects)}"
        spec = {
            "storageClassName": storage_class,
            # Sizes differ, so that which volume is the smallest never depends on list order.
            "capacity": {"storage": f"{d.choice([1, 10, 50]) * 1024 + len(self.objects)}Mi"},
            "accessModes": d.choice([["ReadWriteOnce"], ["ReadWriteOnce", "ReadWriteMany"]]),
            "volumeMode": d.maybe(0.1, ["Block"]),
            "nodeAffinity": affinity,
            "csi": {"driver": DISK, "volumeHandle": name},
            **spec,
        }
        labels = labels or present({"tier": d.maybe(0.5, ["fast"])})
        self.objects.append(
            manifest(
                "v1",
                "PersistentVolume",
                name,
                labels=labels,
                spec=present(spec),
                status={"phase": phase},
            )
        )
        return self.objects[-1]

    def give_volumes(self, pod):
        d, namespace = self.dice, pod["metadata"]["namespace"]
        sources = d.several(
            lambda: self._disk() if d.chance(0.2) else self._claim_use(namespace), 3
        )
        unique = {str(source): source for source in sources}.values()
        pod["spec"]["volumes"] = [{"name": f"v{i}", **source} for i, source in enumerate(unique)]

    def _disk(self):
        d = self.dice
        name, read_only = d.choice(["a", "b"]), {"readOnly": d.chance(0.5)}
        return d.choice(
            [
                {"gcePersistentDisk": {"pdName": name, **read_only}},
                {"awsElasticBlockStore": {"volumeID": f"vol-{name}", **read_only}},
                {
                    "iscsi": {
                        "iqn": f"iqn.2001-04.com.example:{name}",
                        "targetPortal": "x",
                        "lun": 0,
                        **read_only,
                    }
                },
                {"rbd": {"image": name, "monitors": d.some(["m1", "m2", "m3"]), **read_only}},
                *(
                    [{"ephemeral": {"volumeClaimTemplate": {"spec": self._claim_spec("zonal")}}}]
                    if d.chance(0.3)
                    else []
                ),
            ]
        )

    def _claim_use(self, namespace):
        d = self.dice
        earlier = [name for where, name in self.claims if where == namespace]
        name = d.choice(earlier) if earlier and d.chance(0.2) else f"pvc-{len(self.claims)}"
        if name not in earlier:
            self.claims.append((namespace, name))
            if d.chance(0.98):
                self.objects.append(
                    self._bound(name, namespace)
                    if d.chance(0.5)
                    else self._unbound(name, namespace)
                )
        return {"persistentVolumeClaim": {"claimName": name}}

    def _claim_spec(self, storage_class):
        d = self.dice
        modes = d.choices(["ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"], [6, 1, 2])[0]
        return {
            "storageClassName": storage_class,
            "accessModes": [modes],
            "resources": {"requests": {"storage": d.choice(SIZES)}},
        }

    def _bound(self, name, namespace):
        d, zones = self.dice, NODE_LABELS[ZONE]
        labels = d.maybe(
            0.4,
            lambda: (
                {d.choice([ZONE, OLD_ZONE]): "__".join(d.some(zones))}
                | present({REGION: d.maybe(0.2, ["north"])})
            ),
        )
        affinity = d.maybe(0.4, lambda: _on(ZONE, d.some(zones)))
        source = (
            {"csi": None, "awsElasticBlockStore": {"volumeID": f"vol-{name}"}}
            if d.chance(0.15)
            else {}
        )
        volume = self._volume(
            "now",
            affinity,
            "Bound",
            labels,
            claimRef={"namespace": namespace, "name": name},
            **source,
        )
        spec = self._claim_spec("now") | {
            "volumeName": volume["metadata"]["name"] if d.chance(0.97) else "gone"
        }
        annotations = d.maybe(0.97, [{"pv.kubernetes.io/bind-completed": "yes"}])
        status = {"phase": d.choices(["Bound", "Lost"], [40, 1])[0]}
        return manifest(
            "v1",
            "PersistentVolumeClaim",
            name,
            namespace,
            None,
            annotations,
            spec=spec,
            status=status,
        )

    def _unbound(self, name, namespace):
        d = self.dice
        storage_class = d.choice(WAITING) if d.chance(0.95) else d.choice(["now", "gone", ""])
        spec = self._claim_spec(storage_class)
        spec |= present(
            {
                "selector": d.maybe(0.15, [{"matchLabels": {"tier": "fast"}}]),
                "volumeMode": d.maybe(0.07, ["Block"]),
            }
        )
        if d.chance(0.1):
            self._volume(
                storage_class,
                _on(ZONE, ["za"]),
                "Available",
                claimRef={"namespace": namespace, "name": name},
            )
        annotations = d.maybe(
            0.1, lambda: {"volume.kubernetes.io/selected-node": d.choice(self.node_names)}
        )
        return manifest(
            "v1", "PersistentVolumeClaim", name, namespace, None, annotations, spec=spec
        )
