"""Gives an ssh host what it lacks of the driver's environment.

On the driver, `catalog` makes a `Parcel` of each thing that can be sent, and a `Supplier` answers one host's requests.
On the host, `receiving` makes those requests and puts each parcel into the `cache`, as an entry. `bootstrap` does so
for what the agent needs to start, and `importing` asks the agent for any other package when a task imports it.
"""
