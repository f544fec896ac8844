"""A job agent: `ENVKIT_MAX_SIZE=50GB python agent.py QUEUE`.

A job is a project's folder in QUEUE with a file `job.json`: {"command": ["python", "train.py"], "variables": {}}.
Its output goes to `job.log`, and its outcome to `status`. Creating a file `cancel` there cancels it.
"""

import asyncio
import json
import signal
import sys
from pathlib import Path

from envkit import EnvkitError, ensure_env_async


async def run(folder, log):
    job = json.loads((folder / "job.json").read_bytes())
    env = await ensure_env_async(
        cwd=folder, variables=job.get("variables"), timeout=3600, on_event=lambda event: print(event, file=log)
    )
    async with env, await env.start_async(job["command"], cwd=folder, stdout=log, stderr=log) as process:
        return await process.wait()


async def serve(folder, slots):
    with open(folder / "job.log", "a", buffering=1, encoding="utf-8") as log:
        try:
            async with slots:
                status = f"exited {await run(folder, log)}"
        except asyncio.CancelledError:  # by now its processes are gone, and its lease is given up
            status = "cancelled"
        except (EnvkitError, OSError, ValueError, KeyError) as error:
            print(error, file=log)
            status = "failed"
    (folder / "status").write_text(status, encoding="utf-8")


async def main(queue):
    tasks, slots, ending = {}, asyncio.Semaphore(4), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, ending.set)
    while not ending.is_set():  # when this ends, asyncio.run cancels every job and waits for it
        for folder in sorted(job.parent for job in queue.glob("*/job.json")):
            if folder not in tasks and not (folder / "status").exists():
                tasks[folder] = asyncio.create_task(serve(folder, slots))
            elif folder in tasks and (folder / "cancel").exists():
                tasks[folder].cancel()
        await asyncio.sleep(0.2)
        tasks = {folder: task for folder, task in tasks.items() if not task.done()}


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
