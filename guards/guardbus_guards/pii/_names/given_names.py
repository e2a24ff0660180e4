"""Common given names, which decide where the model wavers between a person, a place and a firm."""

from __future__ import annotations

_GIVEN_NAMES = """
    aaron abdul abdullah abigail adam adrian agnieszka ahmad ahmed aidan aimee aisha akira alan
    albert alberto alejandro aleksandr alessandro alex alexander alexandra alexis alfred ali alice
    alicia alison allison alyssa amanda amelia amir amit amy ana anders andre andrea andreas andrew
    andrzej andy angela anil anita anja ann anna anne annie anthony antoine antonio arjun arthur
    ashley astrid audrey ava barbara barry ben benjamin bernard beth betty beverly bianca billy bob
    bobby boris brad bradley brandon brenda brett brian bruce bruno bryan caitlin caleb camille carl
    carla carlos carmen carol caroline carolyn catherine cathy charles charlie cheryl chiara chloe
    chris christina christine christopher cindy claire clara claudia colin connor craig cristina
    cynthia dan daniel daniela danielle danny darren dave david debbie deborah debra deepak denise
    dennis derek diana diane diego dmitri dominic donald donna doris dorothy douglas dylan eddie
    eduardo edward elena eleanor elias elizabeth ella ellen emily emma enrique eric erica erik erin
    esther ethan eva evan evelyn fatima felipe felix fernando fiona francesca francesco francis
    francisco françois fred frederick gabriel gabriela gary george gerald gina giovanni giulia
    giuseppe gloria graham greg gregory hannah hans harold harry hassan heather heidi helen helena
    henrik henry hiroshi hugo hussein ian ibrahim igor ingrid irene irina isaac isabel isabella
    isabelle ivan jacob jacqueline jacques jake james jamie jane janet janice jason javier jean jeff
    jeffrey jennifer jenny jens jeremy jerry jesse jessica jill jim jimmy joan joanna joanne joe
    joel johan johanna john johnny jonas jonathan jorge jose joseph josh joshua josé joyce joão juan
    judith judy julia julian julie justin karen karl kate katherine kathleen kathryn kathy katie
    kayla keith kelly ken kenji kenneth kevin kim kimberly klaus kristen kristin krzysztof kyle
    larry lars laura lauren lawrence leah leo leonard liam linda lindsay lisa liz lori louis louise
    luca lucas lucia lucy luis luke lynn magnus mahmoud manuel marc marco marcus margaret maria
    marie marilyn mario marta martha martin mary maría matt matteo matthew maya megan mehmet melanie
    melissa mia michael michel michelle miguel mike mikhail miriam mohamed mohammad mohammed molly
    monica monique muhammad mustafa nadia nancy naomi natalia natalie natasha nathan neha neil
    nicholas nicolas nicole nikolai nina noah nora olga oliver olivia omar pablo pamela paolo
    patricia patrick paul paula pavel pedro pete peter phil philip philippe pierre piotr pooja priya
    rachel rafael rahul raj rajesh ralph randy ravi raymond rebecca ricardo richard rick rita robert
    roberto roger ronald russell ruth ryan sally sam samantha samuel sandra sanjay sara sarah scott
    sean sebastian sergei sergio shannon sharon shawn sheila shirley silvia simon sophia sophie
    stacy stefan stephanie stephen steve steven stuart sunil susan sven svetlana takashi tanya tara
    tatiana teresa terry theresa thomas tiffany tim timothy tina todd tom tomasz tommy tony tracy
    travis trevor tyler valerie vanessa veronica victor vijay vincent vladimir walter wayne wendy
    william wolfgang yuki yusuf zachary zoe
"""
_WORDS_TOO = """
    amber art bill brook carter chase cliff crystal daisy dawn dean drew faith frank gene grace
    grant guy hazel holly hope hunter iris ivy jack jade joy lily mark mason max nick pat pearl
    penny ray rob robin rose sandy sue violet will
"""

GIVEN_NAMES = frozenset(_GIVEN_NAMES.split())
# These are ordinary words too, so they only earn the model's attention.
MAYBE_GIVEN_NAMES = GIVEN_NAMES | frozenset(_WORDS_TOO.split())
