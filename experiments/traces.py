"""What a saved agent reads of a court's summary. A language model wrote it, about a case that never was.

PYTHONPATH=. python experiments/traces.py RUN_FOLDER OUT.json
"""

import sys
from pathlib import Path

import skim
from skim_extras.helpers import write_json
from skim_extras.saved.chunks import words_by_chunk

SUMMARY = """
A company ran a small ferry across a river that divides two states. After a storm damaged the landing on the eastern
bank, the town there rebuilt it, and began to charge a fee on every crossing. Boats that were registered in the town
paid nothing. The company paid under protest for two years, and then refused. The town chained its ferry to the
landing, and for a whole summer farmers on both banks had to drive forty miles to the nearest bridge to sell their
crops. The company sued in federal district court, and argued that the fee was a tax on trade between the states.
The district court ruled for the town, finding that the fee only repaid the cost of the repairs. The court of
appeals affirmed, and the company petitioned for review. May a town charge a landing fee to ferries from another
state, when it exempts its own? No. Justice Ruth Bader Ginsburg delivered the opinion of the Court. The Court held
that a town may recover the cost of a public landing from those who use it, but must charge them all alike. A fee
that falls only on outsiders burdens commerce between the states, whatever the money is spent on. The case was sent
back to decide how much must be repaid. Justice Clarence Thomas wrote a dissent, in which he argued that such
disputes are for Congress to settle.
"""

if __name__ == "__main__":
    agent = skim.load(sys.argv[1])
    text = skim.tidy(SUMMARY)
    write_json(Path(sys.argv[2]), {"pieces": words_by_chunk(agent, text), "steps": agent.explain(text)})
