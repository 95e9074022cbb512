"""A Cinder backend that stores nothing."""

from cinder.volume import driver


class Driver(driver.VolumeDriver):
    def _nothing(self, *args: object, **kwargs: object) -> None:
        return None

    check_for_setup_error = create_volume = delete_volume = extend_volume = _nothing
    create_snapshot = delete_snapshot = create_volume_from_snapshot = _nothing
    create_cloned_volume = create_export = ensure_export = remove_export = _nothing
    terminate_connection = _nothing

    def clone_image(self, *args: object, **kwargs: object) -> tuple[None, bool]:
        # Claiming a clone skips the download and qemu-img.
        return None, True

    def initialize_connection(self, *args: object, **kwargs: object) -> dict[str, object]:
        return {"driver_volume_type": "fake", "data": {}}

    def get_volume_stats(self, refresh: bool = False) -> dict[str, object]:
        return {
            "volume_backend_name": self.configuration.config_group,
            "vendor_name": "lab",
            "driver_version": "1",
            "storage_protocol": "iSCSI",
            "total_capacity_gb": 100_000,
            "free_capacity_gb": 100_000,
            "reserved_percentage": 0,
        }
